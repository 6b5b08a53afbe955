# Snell et al., 2017: 30 ways in training, and a rate that halves every 2,000 updates.
data: {name: mini-imagenet}
task: {ways: 5, shots: 1, queries: 15, train_ways: 30}
model: {name: conv4, width: 64}
learner: {name: protonet}
train:
  steps: 20000
  tasks: 1
  learning_rate: 0.001
  schedule: constant
  validate_every: 1000
  halve_every: 2000
test: {episodes: 600}

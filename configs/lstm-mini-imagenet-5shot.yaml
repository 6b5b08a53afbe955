# Ravi and Larochelle, 2017.
data: {name: mini-imagenet}
task: {ways: 5, shots: 5, queries: 15}
model: {name: conv4, width: 32}
learner: {name: lstm, inner_learning_rate: 0.01, inner_steps: 8, units: 20}
train:
  steps: 50000
  tasks: 1
  learning_rate: 0.001
  schedule: constant
  validate_every: 1000
  clip_norm: 0.25
test: {episodes: 600}

# Antoniou et al., 2019. Their score is of an ensemble of checkpoints; this tests the best one.
data: {name: mini-imagenet}
task: {ways: 5, shots: 1, train_queries: 15}
model: {name: conv4, width: 48}
learner:
  name: mamlpp
  inner_learning_rate: 0.01
  inner_steps: 5
  anneal_updates: 7500
  transductive: true
train:
  steps: 50000
  tasks: 2
  learning_rate: 0.001
  validate_every: 1000
test: {episodes: 600}

# Nichol et al., 2018. Unlike theirs, the outer optimiser is Adam, and test batches are of 10.
data: {name: mini-imagenet}
task: {ways: 5, shots: 1, train_shots: 15, train_queries: 1}
model: {name: conv4, width: 32}
learner:
  name: reptile
  inner_optimizer: rmsprop
  inner_learning_rate: 0.001
  inner_steps: 8
  test_steps: 50
  batch_size: 10
  transductive: true
train:
  steps: 100000
  tasks: 5
  learning_rate: 0.001
  validate_every: 1000
test: {episodes: 600}

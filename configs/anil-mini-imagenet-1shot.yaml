# Raghu et al., 2020, with the MAML paper's settings.
data: {name: mini-imagenet}
task: {ways: 5, shots: 1, train_queries: 15}
model: {name: conv4, width: 32}
learner:
  name: anil
  inner_learning_rate: 0.05
  inner_steps: 5
  test_steps: 10
  transductive: true
train:
  steps: 60000
  tasks: 4
  learning_rate: 0.001
  schedule: constant
  validate_every: 1000
test: {episodes: 600}

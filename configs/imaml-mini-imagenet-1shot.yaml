# Rajeswaran et al., 2019: their inner loop for Omniglot, on the MAML paper's network and schedule.
data: {name: mini-imagenet}
task: {ways: 5, shots: 1, train_queries: 15}
model: {name: conv4, width: 32}
learner:
  name: imaml
  inner_learning_rate: 0.1
  inner_steps: 16
  strength: 2
  solver_steps: 5
  transductive: true
train:
  steps: 60000
  tasks: 4
  learning_rate: 0.001
  schedule: constant
  validate_every: 1000
test: {episodes: 600}

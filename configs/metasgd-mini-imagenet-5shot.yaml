# Li et al., 2017: one step, and otherwise the MAML paper's settings.
data: {name: mini-imagenet}
task: {ways: 5, shots: 5, train_queries: 15}
model: {name: conv4, width: 32}
learner:
  name: metasgd
  inner_learning_rate: 0.05
  inner_steps: 1
  transductive: true
train:
  steps: 60000
  tasks: 2
  learning_rate: 0.001
  schedule: constant
  validate_every: 1000
test: {episodes: 600}

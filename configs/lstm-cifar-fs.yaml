# The network and episodes of maml-cifar-fs, with two steps of the learned rule.
data:
  name: cifar-fs
  augment: {flip: true}
task: {ways: 5, shots: 5, queries: 15, train_queries: 8}
model: {name: conv4, width: [24, 32, 64, 128], centred_head: true}
learner: {name: lstm, inner_learning_rate: 0.15, inner_steps: 2, units: 4, gradient: exact}
train:
  steps: 3000
  tasks: 2
  learning_rate: 0.003
  warmup_steps: 50
  weight_decay: 0.1
  clip_norm: 5
  validate_every: 1000
  validate_episodes: 300

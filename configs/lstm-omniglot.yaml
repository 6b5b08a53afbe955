# The Vinyals split, with queries normalised by the support set's statistics.
data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 5, shots: 1, train_ways: 10, train_queries: 1}
model: {name: conv4, width: [16, 32, 32, 64], centred_head: true}
learner: {name: lstm, inner_learning_rate: 0.3, inner_steps: 2, units: 8, gradient: exact}
train:
  steps: 12000
  tasks: 2
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.05
  clip_norm: 5
  validate_every: 4000

# Exact MAML, with queries normalised by the support set's statistics.
data:
  name: cifar-fs
  augment: {flip: true}
task: {ways: 5, shots: 5, queries: 15, train_queries: 8}
model: {name: conv4, width: [24, 32, 64, 128], centred_head: true}
learner: {name: maml, inner_learning_rate: 0.2, inner_steps: 1, test_steps: 1}
train:
  steps: 3600
  tasks: 2
  learning_rate: 0.003
  warmup_steps: 50
  weight_decay: 0.1
  clip_norm: 5
  validate_every: 1200
  validate_episodes: 300

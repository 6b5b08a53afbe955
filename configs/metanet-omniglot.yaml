# The Vinyals split. Training with more ways than the test has gives harder episodes.
data:
  name: omniglot
  augment: {mirror_class: true, shift: 2, rotate: 10, stretch: 0.1}
task: {ways: 5, shots: 1, queries: 5, train_ways: 20, train_queries: 2}
model: {name: conv4, width: [32, 64, 64, 128], features: 64}
learner: {name: metanet, width: 32, depth: 1, units: 20}
train:
  steps: 18000
  tasks: 1
  learning_rate: 0.003
  warmup_steps: 100
  weight_decay: 0.05
  clip_norm: 10
  validate_every: 6000

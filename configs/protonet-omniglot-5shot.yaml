# The Vinyals split. Training with fewer shots than at test leaves room for more ways.
data:
  name: omniglot
  augment: {mirror_class: true, shift: 2, rotate: 10, stretch: 0.1}
task: {ways: 5, shots: 5, queries: 5, train_ways: 64, train_shots: 2, train_queries: 1}
model: {name: conv4, width: [32, 64, 128, 256], features: 128}
learner: {name: protonet}
train:
  steps: 5000
  tasks: 1
  learning_rate: 0.005
  warmup_steps: 100
  weight_decay: 0.1
  validate_every: 2500
  validate_episodes: 2000
test:
  also: [{ways: 20}]

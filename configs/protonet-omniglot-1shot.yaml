# The Vinyals split. Many ways with one query each teach the most for every image embedded.
data:
  name: omniglot
  augment: {mirror_class: true, shift: 2, rotate: 10, stretch: 0.1}
task: {ways: 5, shots: 1, queries: 5, train_ways: 80, train_queries: 1}
model: {name: conv4, width: [32, 64, 128, 256], features: 128}
learner: {name: protonet}
train:
  steps: 7000
  tasks: 1
  learning_rate: 0.005
  warmup_steps: 100
  weight_decay: 0.1
  validate_every: 3500
  validate_episodes: 2000
test:
  also: [{ways: 20}]

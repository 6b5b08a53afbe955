data:
  name: cifar-fs
  augment: {flip: true}
task: {ways: 5, shots: 5, queries: 15, train_ways: 12, train_queries: 5}
model: {name: conv4, width: [32, 64, 128, 128]}
learner: {name: protonet}
train:
  steps: 2000
  tasks: 1
  learning_rate: 0.004
  warmup_steps: 50
  weight_decay: 0.1
  validate_every: 500

# Ordinary pretraining of protonet-cifar-fs's encoder on as many images, then nearest centroid.
# To fine-tune instead, evaluate RUN@learner.layers=2 or RUN@learner.layers=all.
data:
  name: cifar-fs
  augment: {flip: true}
task: {ways: 5, shots: 5, queries: 15, batch_size: 60}
model: {name: conv4, width: [32, 64, 128, 128]}
learner: {name: baseline, layers: 0, inner_learning_rate: 0.01, test_steps: 10}
train:
  steps: 4000
  tasks: 1
  learning_rate: 0.004
  warmup_steps: 50
  weight_decay: 0.1
  validate_every: 1000

# Streams of 5 classes, each seen 10 times, on the Vinyals split. Also tests 5-way 1-shot episodes.
# The paper feeds raw pixels to the LSTM: for that, set model to {name: mlp, depth: 0}.
data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 5, sights: 10, train_streams: 4}
model: {name: conv4, width: [16, 32, 64, 128], features: 48}
learner: {name: mann, addressing: lrua, labels: one-hot, matching_weight: 1}
train:
  steps: 6000
  tasks: 1
  learning_rate: 0.003
  warmup_steps: 100
  weight_decay: 0.05
  clip_norm: 5
  validate_every: 1500
test:
  also: [{shots: 1}]

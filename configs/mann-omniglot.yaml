data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 5, sights: 10, train_streams: 4}
model: {name: conv4, width: [16, 24, 48, 64], features: 32}
learner: {name: mann, matching_weight: 1}
train: {steps: 1500, tasks: 1, learning_rate: 0.003, warmup_steps: 100, clip_norm: 5, validate_episodes: 200}
test:
  also: [{shots: 1}]

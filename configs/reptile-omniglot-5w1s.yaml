# Reptile on the Vinyals split, under the MAML paper's transductive protocol.
# It learns from support sets alone, so it trains with more shots than it tests with.
data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 5, shots: 1, train_shots: 4}
model: {name: conv4, width: [16, 32, 64, 128], centred_head: true}
learner:
  name: reptile
  inner_learning_rate: 0.1
  inner_steps: 4
  batch_size: 5
  transductive: true
train:
  steps: 4000
  tasks: 4
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.1
  clip_norm: 10
  validate_every: 2000
  validate_episodes: 2000

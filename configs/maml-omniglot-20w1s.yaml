# Exact MAML on the Vinyals split, under the MAML paper's transductive protocol.
data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 20, shots: 1}
model: {name: conv4, width: [16, 32, 64, 128], centred_head: true}
learner:
  name: maml
  inner_learning_rate: 2
  inner_steps: 1
  transductive: true
train:
  steps: 6000
  tasks: 2
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.1
  clip_norm: 10
  validate_every: 3000
  validate_episodes: 2000

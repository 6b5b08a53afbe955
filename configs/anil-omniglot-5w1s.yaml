# ANIL on the Vinyals split, under the MAML paper's transductive protocol.
data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 5, shots: 1}
model: {name: conv4, width: [16, 32, 64, 128], centred_head: true}
learner:
  name: anil
  inner_learning_rate: 0.2
  inner_steps: 3
  transductive: true
train:
  steps: 4000
  tasks: 8
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.1
  clip_norm: 10
  validate_every: 2000
  validate_episodes: 2000

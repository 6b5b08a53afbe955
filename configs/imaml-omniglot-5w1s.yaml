# Implicit MAML on the Vinyals split, under the MAML paper's transductive protocol.
data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 5, shots: 1, train_queries: 3}
model: {name: conv4, width: [16, 32, 64, 128], centred_head: true}
learner:
  name: imaml
  inner_learning_rate: 0.15
  inner_steps: 4
  strength: 1
  solver_steps: 2
  transductive: true
train:
  steps: 3000
  tasks: 4
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.1
  clip_norm: 10
  validate_every: 1500
  validate_episodes: 2000

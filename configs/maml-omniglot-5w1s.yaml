# Exact MAML on the Vinyals split, under the paper's transductive protocol.
# The paper's network has stride 2 and no pooling; this one learns more in the same time.
data:
  name: omniglot
  augment: {mirror_class: true}
task: {ways: 5, shots: 1}
model: {name: conv4, width: 48, pool: true}
learner:
  name: maml
  inner_learning_rate: 0.1
  inner_steps: 1
  test_steps: 3
  transductive: true
train:
  steps: 12000
  tasks: 8
  learning_rate: 0.004
  warmup_steps: 200
  weight_decay: 0.1
  clip_norm: 10
  validate_every: 3000
  validate_episodes: 2000

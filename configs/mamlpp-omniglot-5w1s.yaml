# MAML++ on the Vinyals split, under the MAML paper's transductive protocol.
# It trains on 20 ways, which teach more for each image, and tests on its first 5 outputs.
data:
  name: omniglot
  augment: {mirror_class: true, shift: 1, rotate: 6, stretch: 0.06}
task: {ways: 5, shots: 1, train_ways: 20}
model: {name: conv4, width: [16, 48, 96, 192], centred_head: true}
learner:
  name: mamlpp
  inner_learning_rate: 0.2
  inner_steps: 2
  anneal_updates: 1000
  transductive: true
train:
  steps: 8000
  tasks: 2
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.1
  clip_norm: 10
  validate_every: 4000
  validate_episodes: 2000

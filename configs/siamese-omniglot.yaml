# Trains on background alphabets only, and tests on Lake's 20 runs, each within one alphabet.
# Drawing an episode's classes from a few alphabets supplies negatives as hard as those.
data:
  name: omniglot-lake
  image_size: 32
  augment: {mirror_class: true, shift: 2, rotate: 10, stretch: 0.1}
task: {ways: 20, shots: 1, families: 1, train_ways: 36, train_families: 3}
model: {name: conv4, width: [16, 48, 96, 192], features: 128}
learner: {name: siamese, head: l1, unlike_weight: 10}
train:
  steps: 7000
  tasks: 1
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.1
  validate_every: 1750

# Trains on background alphabets only. Tests on pairs from within one evaluation alphabet, and
# then on Lake's 20 runs. For an ARC on pixels, set model.width=[].
data:
  name: omniglot-lake
  image_size: 32
  augment: {mirror_class: true, shift: 2, rotate: 10, stretch: 0.1}
task: {ways: 5, shots: 1, families: 1, pairs: true, train_pairs: false, train_ways: 24, train_families: 2}
model: {name: maps, width: [16, 48, 64, 32]}
learner: {name: arc, glimpses: 2, glimpse_size: 3, units: 96, context_units: 16}
train:
  steps: 40000
  tasks: 1
  learning_rate: 0.004
  warmup_steps: 100
  weight_decay: 0.05
  clip_norm: 5
  validate_every: 10000
test:
  also: [{ways: 20}]

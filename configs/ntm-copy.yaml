# Trains on 1 to 20 vectors of 8 bits, and tests on 20, 40 and 80.
data: {name: copy}
task: {length: 20}
learner: {name: ntm, units: 100, rows: 128, width: 20, heads: 1}
train: {steps: 4000, tasks: 16, learning_rate: 0.003, warmup_steps: 100, clip_norm: 1}
test:
  also: [{length: 40}, {length: 80}]

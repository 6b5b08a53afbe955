# A quick start for any images. It runs offline on drawn glyphs; --data picks another set.
data: {name: glyphs}
task: {ways: 5, shots: 1}
model: {name: conv4, width: 32, pool: true}
learner: {name: maml, inner_learning_rate: 0.1, inner_steps: 1, test_steps: 3}
train: {steps: 1500, tasks: 8, learning_rate: 0.003, warmup_steps: 50, clip_norm: 10}

# A quick start for any images. It runs offline on drawn glyphs; --data picks another set.
data: {name: glyphs}
task: {ways: 5, shots: 1, queries: 5}
model: {name: conv4, width: 32, pool: true}
learner: {name: protonet}
train: {steps: 1000, tasks: 2, learning_rate: 0.003, warmup_steps: 50}

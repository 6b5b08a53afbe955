# Both encoders from scratch, on captions alone. The test is of held-out images of the same 21
# classes: by their names, and then by choosing among 16 images' captions.
data: {name: ucm-captions, image_size: 48, augment: {turn: true, shift: 3}}
task: {ways: 21, train_captions: 64}
model: {name: conv4, width: [24, 48, 96, 128], average: true}
describer: {name: words, width: 64}
learner: {name: contrastive, dimensions: 64}
train: {steps: 3000, tasks: 1, learning_rate: 0.004, warmup_steps: 50, weight_decay: 0.1}
test: {also: [{captions: 16}]}

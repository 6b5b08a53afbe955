# Both encoders from scratch, on captions alone. The test is of held-out images of the same 21
# classes: by their names, and then by choosing among 16 images' captions.
data: {name: ucm-captions, image_size: 48, augment: {turn: true}}
task: {ways: 21, train_captions: 64}
model: {name: conv4, width: [24, 48, 96, 128], average: true}
# Dropping half of each caption teaches words to stand alone, as they do in a name.
describer: {name: words, width: 64, word_dropout: 0.5}
learner: {name: contrastive, dimensions: 64, dropout: 0.1}
train: {steps: 5000, tasks: 1, learning_rate: 0.003, warmup_steps: 50, weight_decay: 0.1, validate_every: 2500}
test: {also: [{captions: 16}]}

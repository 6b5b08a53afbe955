# A linear map between two frozen, pretrained encoders, which run only once for each image and caption.
data: {name: ucm-captions, image_size: 112}
task: {ways: 21, train_captions: 256}
model: {pretrained: facebook/dinov2-small, frozen: true}
describer: {pretrained: sentence-transformers/all-MiniLM-L6-v2, frozen: true}
learner: {name: contrastive, dimensions: null, dropout: 0.3}
train: {steps: 300, tasks: 1, learning_rate: 0.003, warmup_steps: 20, weight_decay: 10, validate_every: 100}
test: {also: [{captions: 16}]}

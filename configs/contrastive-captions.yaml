# For your own images and captions: --data names the folder or archive with their captions.jsonl.
# It is scored by choosing each held-out image's caption among 16.
data: {name: captions, image_size: 112}
task: {captions: 16, train_captions: 256}
model: {pretrained: facebook/dinov2-small, frozen: true}
describer: {pretrained: sentence-transformers/all-MiniLM-L6-v2, frozen: true}
learner: {name: contrastive, dimensions: null, dropout: 0.3}
train: {steps: 1000, tasks: 1, learning_rate: 0.003, warmup_steps: 20, weight_decay: 10, validate_every: 250}

# Meta-trained on six of CLINC150's domains, and tested on all 15 intents of each of two others.
data: {name: clinc150, train_tokens: 16}
task: {ways: 15, shots: 1, queries: 5, families: 1, train_shots: 1, train_queries: 1}
model: {pretrained: sentence-transformers/all-MiniLM-L6-v2, frozen: [words]}
learner: {name: protonet, distance: cosine, inner_learning_rate: 0.1}
train: {steps: 150, tasks: 2, learning_rate: 0.00005, warmup_steps: 20, validate_every: 75, checkpoint_seconds: 120}
test: {also: [{shots: 5}]}

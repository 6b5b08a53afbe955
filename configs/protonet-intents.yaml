# Intents in a folder from `metajax prepare`, a table of text and labels, banking77 or snips.
data: {name: own, train_tokens: 24}
task: {ways: 10, shots: 5, queries: 5, train_shots: 2, train_queries: 2}
model: {pretrained: sentence-transformers/all-MiniLM-L6-v2, frozen: [words]}
learner: {name: protonet, distance: cosine, inner_learning_rate: 0.1}
train: {steps: 200, tasks: 2, learning_rate: 0.00005, warmup_steps: 20, validate_every: 50, checkpoint_seconds: 120}

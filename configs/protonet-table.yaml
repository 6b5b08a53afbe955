# Your own rows of numbers with labels: a table, or arrays such as embeddings.
data: {name: own}
task: {ways: 2, shots: 5, queries: 5}
model: {name: mlp, width: 128, depth: 2, features: 64}
learner: {name: protonet}
train: {steps: 2000, tasks: 8, learning_rate: 0.001, warmup_steps: 50}

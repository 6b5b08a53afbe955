# Regression on your own table, which has a task column and a target column.
data: {name: own}
task: {shots: 5, queries: 5}
model: {name: mlp, width: 64, depth: 2}
learner: {name: maml, inner_learning_rate: 0.02, inner_steps: 3, test_steps: 10}
train: {steps: 5000, tasks: 16, learning_rate: 0.003, clip_norm: 10}

# The MAML paper's regression: 5 points of an unseen sinusoid, then 10 gradient steps.
data: {name: sinusoid}
task: {shots: 5, queries: 100, train_queries: 10}
model: {name: mlp, width: 40, depth: 2}
learner: {name: maml, inner_learning_rate: 0.01, inner_steps: 3, test_steps: 10}
train: {steps: 15000, tasks: 25, learning_rate: 0.005, clip_norm: 10, validate_episodes: 2000}

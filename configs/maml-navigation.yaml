# The MAML paper's 2-D navigation: 20 trajectories of 100 steps for each of three updates.
data: {name: navigation}
model: {name: mlp, width: 64, depth: 2}
learner: {name: maml-rl, inner_learning_rate: 0.2, later_learning_rate: 0.1, inner_steps: 1, test_steps: 3, epochs: 1}
train: {steps: 1000, tasks: 20, learning_rate: 0.003, clip_norm: 1, validate_episodes: 200}

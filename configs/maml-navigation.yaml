# The MAML paper's 2-D navigation: 20 trajectories of 100 steps for each of three updates.
data: {name: navigation}
model: {name: mlp, width: 32, depth: 2}
learner: {name: maml-rl, inner_learning_rate: [0.3, 0.1, 0.03], inner_steps: 3, test_steps: 3, epochs: 1}
train: {steps: 1000, tasks: 10, learning_rate: 0.003, clip_norm: 1, validate_episodes: 200}

# The MAML paper's 2-D navigation. It trains for one update from 20 trajectories of 100 steps, and
# is tested after three. The discount only quietens the gradients: scores are undiscounted.
data: {name: navigation}
model: {name: mlp, width: 32, depth: 2}
learner:
  name: maml-rl
  inner_learning_rate: [0.5, 0.04, 0.025]
  inner_steps: 1
  test_steps: 3
  discount: 0.9
  epochs: 2
train: {steps: 1600, tasks: 40, learning_rate: 0.003, clip_norm: 1, validate_every: 200}

# Finn et al., 2017. Their rate of 0.01 on a loss summed over 5 ways is 0.05 on the mean.
data: {name: mini-imagenet}
task: {ways: 5, shots: 1, train_queries: 15}
model: {name: conv4, width: 32}
learner: {name: maml, inner_learning_rate: 0.05, inner_steps: 5, test_steps: 10, transductive: true}
train:
  steps: 60000
  tasks: 4
  learning_rate: 0.001
  schedule: constant
  validate_every: 1000
  clip_value: 10
test: {episodes: 600}

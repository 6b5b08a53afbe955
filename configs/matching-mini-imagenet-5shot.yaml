# Vinyals et al., 2016, with full context, on Ravi's split. The schedule is our own.
data: {name: mini-imagenet}
task: {ways: 5, shots: 5, queries: 15}
model: {name: conv4, width: 64}
learner: {name: matching, full_context: true}
train:
  steps: 60000
  tasks: 1
  learning_rate: 0.001
  schedule: cosine
  validate_every: 1000
test: {episodes: 600}

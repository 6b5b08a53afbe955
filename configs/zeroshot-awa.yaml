# Linear maps of SURF histograms and of class attributes, tested on the 10 unseen animals.
# It trains on all 40 seen classes. To change the recipe, validate it with --data awa-tuning.
data: {name: awa}
task: {ways: 10, train_ways: 30, train_queries: 4}
model: {name: mlp, depth: 0}
describer: {name: mlp, depth: 0}
learner: {name: zeroshot, dimensions: 64}
train: {steps: 300, tasks: 1, learning_rate: 0.003, weight_decay: 100, validate_every: 300}

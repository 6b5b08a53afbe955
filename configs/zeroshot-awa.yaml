# Linear maps of SURF histograms and of class attributes, tested on the 10 unseen animals.
data: {name: awa}
task: {ways: 10, train_ways: 32, train_queries: 4}
model: {name: mlp, depth: 0}
describer: {name: mlp, depth: 0}
learner: {name: zeroshot, dimensions: 128, dropout: 0.5}
train: {steps: 1000, tasks: 1, learning_rate: 0.001, weight_decay: 1}

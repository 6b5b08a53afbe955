# Match a sentence with a word missing to one of five words, all of them held out.
data: {name: ptb}
task: {ways: 5, shots: 1, queries: 1, train_ways: 256, train_shots: 1}
model: {name: words, width: 64, window: 3}
learner: {name: matching}
train: {steps: 3000, tasks: 1, learning_rate: 0.005, warmup_steps: 100, weight_decay: 0.1, validate_episodes: 2000}
test: {episodes: 10000, also: [{shots: 2}, {shots: 3}]}

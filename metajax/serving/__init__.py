"""From a few labelled examples to a classifier that can be saved, changed and exported."""

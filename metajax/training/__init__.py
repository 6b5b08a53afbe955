"""Batching learners over tasks and devices, to train and to score them."""

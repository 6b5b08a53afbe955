"""The learner interface, and a file for each method."""

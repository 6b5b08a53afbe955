"""The inner loop, and the ways to differentiate it."""

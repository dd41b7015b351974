"""Train a grid of runs and report which arm did better."""

"""Train a grid of arms, envs and seeds through rl-zoo, and report which arm is better."""

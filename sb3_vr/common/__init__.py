"""What several methods share: checks of settings, running moments, randomness, and reading spaces."""

hyperparams = {"default": {"policy": "MlpPolicy", "buffer_size": 100, "exploration_fraction": 0.5}}

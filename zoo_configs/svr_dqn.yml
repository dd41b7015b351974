default:
  n_timesteps: 100000
  policy: MlpPolicy

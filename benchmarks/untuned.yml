# A zoo config that leaves every setting to the constructor.
default:
  n_timesteps: 50000
  policy: MlpPolicy

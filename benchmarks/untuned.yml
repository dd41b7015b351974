# A zoo config that leaves every setting to the constructor.
default:
  n_timesteps: 50000
  policy: MlpPolicy
minigrid:
  n_timesteps: 100000
  policy: MlpPolicy
  env_wrapper: sb3_vr.MiniGridView
gymnasium_robotics:
  n_timesteps: 100000
  policy: MultiInputPolicy

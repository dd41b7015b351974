# The whole return is paid on an episode's last step. --algo ppo takes this file too, as the baseline.
default:
  n_timesteps: 400000
  policy: MlpPolicy
  normalize: true
  env_wrapper:
    - sb3_vr.EpisodicReward

# Nine rewards in ten are withheld. --algo ppo takes this file too, as the baseline.
default:
  n_timesteps: 400000
  policy: MlpPolicy
  normalize: true
  env_wrapper:
    - sb3_vr.MaskedReward:
        probability: 0.9

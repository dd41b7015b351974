# STILE, on SB3's default PPO settings. nu:0 gives PPO with the same settings.

default: &defaults
  n_timesteps: 400000
  policy: MlpPolicy

Hopper-v5: &locomotion
  <<: *defaults
  normalize: true
Ant-v5: *locomotion
HalfCheetah-v5: *locomotion
Humanoid-v5: *locomotion
Walker2d-v5: *locomotion
Swimmer-v5:
  <<: *locomotion
  gamma: 0.9999

CartPole-v1:
  <<: *defaults
  n_timesteps: 50000

Acrobot-v1: &classic
  <<: *defaults
  n_timesteps: 100000
  normalize: true

MountainCar-v0:
  <<: *classic
  n_timesteps: 400000
  n_envs: 16
  n_steps: 16
  n_epochs: 4
  gae_lambda: 0.98

MountainCarContinuous-v0:
  <<: *classic
  use_sde: true

Pendulum-v1:
  <<: *classic
  gamma: 0.9
  learning_rate: 1.0e-3

atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_timesteps: 10000000
  policy: CnnPolicy
  n_envs: 8
  n_steps: 128
  n_epochs: 4
  batch_size: 256
  learning_rate: lin_2.5e-4
  clip_range: lin_0.1
  ent_coef: 0.01

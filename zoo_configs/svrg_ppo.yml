# Stock PPO with SVRGAdam. It runs under python -m rl_zoo3.train too.
default: &defaults
  n_timesteps: 1000000
  policy: MlpPolicy
  policy_kwargs: "dict(optimizer_class=__import__('sb3_vr').SVRGAdam)"

CartPole-v1:
  <<: *defaults
  n_timesteps: 50000

Pendulum-v1:
  <<: *defaults
  n_timesteps: 100000
  n_envs: 4
  n_steps: 1024
  gamma: 0.9
  learning_rate: 1.0e-3
  use_sde: true
  sde_sample_freq: 4

Hopper-v5: &locomotion
  <<: *defaults
  normalize: true
Ant-v5: *locomotion
HalfCheetah-v5: *locomotion
Walker2d-v5: *locomotion

# Stock QRDQN with SVRGAdam. It runs under python -m rl_zoo3.train too.
default: &defaults
  n_timesteps: 100000
  policy: MlpPolicy
  policy_kwargs: "dict(optimizer_class=__import__('sb3_vr').SVRGAdam, n_quantiles=25)"
  learning_rate: lin_2.0e-3
  batch_size: 64
  buffer_size: 100000
  learning_starts: 1000
  n_steps: 5
  train_freq: 16
  gradient_steps: 8
  target_update_interval: 250
  exploration_final_eps: 0.04

CartPole-v1:
  <<: *defaults
  n_timesteps: 50000

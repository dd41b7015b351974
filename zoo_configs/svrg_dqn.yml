# Stock DQN with SVRGAdam, on SVRDQN's default settings. It runs under python -m rl_zoo3.train too.
default:
  n_timesteps: 50000
  policy: MlpPolicy
  policy_kwargs: "dict(optimizer_class=__import__('sb3_vr').SVRGAdam)"
  learning_rate: 1.0e-3
  n_steps: 3
  target_update_interval: 250

# Stock SAC with SVRGAdam. It runs under python -m rl_zoo3.train too.
default: &defaults
  n_timesteps: 1000000
  policy: MlpPolicy
  policy_kwargs: "dict(optimizer_class=__import__('sb3_vr').SVRGAdam)"
  learning_starts: 10000

Pendulum-v1:
  <<: *defaults
  n_timesteps: 20000
  learning_starts: 1000
  learning_rate: 1.0e-3

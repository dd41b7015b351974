# Double DQN without our additions, tuned for each task, in the step budgets of the zoo's DQN.

default: &vector
  n_timesteps: 100000
  policy: MlpPolicy
  defaults: dqn
  learning_rate: lin_2.0e-3
  batch_size: 64
  buffer_size: 100000
  learning_starts: 1000
  n_steps: 5
  train_freq: 16
  gradient_steps: 8
  target_update_interval: 250
  exploration_fraction: 0.1
  exploration_final_eps: 0.04

CartPole-v1:
  <<: *vector
  n_timesteps: 50000
  n_steps: 3
  target_update_interval: 128
  normalize: true

Acrobot-v1:
  <<: *vector
  learning_rate: lin_1.0e-3
  buffer_size: 50000
  n_steps: 2
  gradient_steps: 16
  target_update_interval: 128
  exploration_fraction: 0.06
  normalize: true

MountainCar-v0:
  <<: *vector
  n_timesteps: 120000
  gamma: 0.98
  normalize: true

LunarLander-v3:
  <<: *vector
  n_steps: 3
  exploration_fraction: 0.08
  normalize: true

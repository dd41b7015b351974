# SVRDQN on its own defaults. Only the budgets differ by task.

default: &defaults
  n_timesteps: 100000
  policy: MlpPolicy

CartPole-v1: {<<: *defaults, n_timesteps: 30000}
Acrobot-v1: {<<: *defaults, n_timesteps: 50000}
MountainCar-v0: {<<: *defaults, n_timesteps: 60000}

MinAtar/Breakout-v1: &minatar {<<: *defaults, n_timesteps: 500000}
MinAtar/Asterix-v1: *minatar
MinAtar/Freeway-v1: *minatar
MinAtar/Seaquest-v1: *minatar
MinAtar/SpaceInvaders-v1: *minatar

# The zoo's DQN settings, untuned. Use the NoFrameskip-v4 ids: AtariWrapper skips the frames.
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_timesteps: 10000000
  policy: CnnPolicy
  defaults: dqn
  learning_rate: 1.0e-4
  batch_size: 32
  buffer_size: 100000
  learning_starts: 100000
  train_freq: 4
  target_update_interval: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01

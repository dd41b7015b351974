# SVRDQN. Step budgets are those of the zoo's DQN.

default: &vector
  n_timesteps: 100000
  policy: MlpPolicy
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

MinAtar/Breakout-v1: &minatar
  n_timesteps: 500000
  policy: MlpPolicy
  policy_kwargs: "dict(features_extractor_class=__import__('sb3_vr').MinAtarCNN, net_arch=[])"
  learning_rate: lin_5.0e-4
  batch_size: 32
  buffer_size: 100000
  learning_starts: 5000
  n_steps: 1  # with 3, Asterix learns far more slowly
  train_freq: 4
  target_update_interval: 250
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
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
  learning_rate: 1.0e-4
  batch_size: 32
  buffer_size: 100000
  learning_starts: 100000
  train_freq: 4
  target_update_interval: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01

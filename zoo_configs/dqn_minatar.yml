# Stock DQN on MinAtar, for which the zoo has no settings: the baseline for svr_dqn's.
# Three games have the best step size of 1e-4, 3e-4 and 1e-3.
MinAtar/Freeway-v1: &minatar
  n_timesteps: 500000
  policy: MlpPolicy
  policy_kwargs: "dict(features_extractor_class=__import__('sb3_vr').MinAtarCNN, net_arch=[])"
  learning_rate: 3.0e-4
  batch_size: 32
  buffer_size: 100000
  learning_starts: 5000
  train_freq: 4
  target_update_interval: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
MinAtar/Seaquest-v1: *minatar
MinAtar/Breakout-v1:
  <<: *minatar
  learning_rate: 1.0e-3
MinAtar/Asterix-v1: &gentle
  <<: *minatar
  learning_rate: 1.0e-4
MinAtar/SpaceInvaders-v1: *gentle

# STILE as published. For use, prefer stile.yml.
Hopper-v5: &thesis
  policy: MlpPolicy
  gamma: 0.99
  gae_lambda: 0.95
  n_epochs: 5
  batch_size: 64
  learning_rate: 1.0e-4
  nu: 0.8
  horizon: 1000
  store_size: 2048
  threshold: 0.1
  stitching: true
  metric: linf  # the better of the thesis's two tests; the other is l2
  # Our additions, switched off.
  store_best: 0
  synthesis_interval: 2048
  imitation_reward: survival
  credit: none
  standardize: false
  # The thesis does not give these.
  n_timesteps: 1000000
  normalize: true

Ant-v5:
  <<: *thesis
  threshold: 1.0

HalfCheetah-v5:
  <<: *thesis
  threshold: 1.5

# The thesis has no other task. Its threshold is Hopper's.
default: *thesis

# The tasks' own rewards. STILE at nu 0 is PPO, to rounding, and takes half the time.
envs:
  Hopper-v5: 400000
  HalfCheetah-v5: 400000
  Walker2d-v5: 400000
  CartPole-v1: 50000
seeds: 5
first_seed: 1
evaluation: {points: 8, episodes: 3, final_episodes: 10}
baseline: ppo
all_arms: {algo: stile, hyperparams: {nu: 0.3, stitching: true, standardize: false}}
arms:
  ppo: {hyperparams: {nu: 0}}
  stile: {}
  no stitching: {hyperparams: {stitching: false}}
  constant reward: {hyperparams: {stitching: false, imitation_reward: constant}}
  thesis settings: {config: stile_thesis, hyperparams: {nu: 0.8}}
  ppo with restarts: {hyperparams: {nu: 0}, wrappers: [{VisitedStateReset: {distribution: mixture}}]}

# The tasks' own rewards. At nu 0, STILE is PPO.
envs: [Hopper-v5, HalfCheetah-v5, Walker2d-v5]
n_timesteps: 400000
seeds: 5
first_seed: 1
evaluation: {points: 8, episodes: 3, final_episodes: 10}
baseline: ppo
all_arms: {algo: stile, config: ../untuned.yml}
arms:
  ppo: {hyperparams: {nu: 0, standardize: true}}
  stile: {}
  stitching: {hyperparams: {stitching: true}}
  thesis settings: {config: stile_thesis}

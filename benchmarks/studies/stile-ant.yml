# As stile-dense, on other seeds: Ant's seeds 1 to 4 shaped the imitation reward.
envs: {Ant-v5: 400000}
seeds: 5
first_seed: 5
evaluation: {points: 8, episodes: 3, final_episodes: 10}
baseline: ppo
all_arms: {algo: stile, hyperparams: {nu: 0.3, stitching: true, standardize: false}}
arms:
  ppo: {hyperparams: {nu: 0}}
  stile: {}

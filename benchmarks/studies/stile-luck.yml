# Tasks on which imitation can mislead, with their own rewards. At nu 0, STILE is PPO.
envs:
  Battery-v0: 60000
  Scheduler-v0: 60000
  LastAction-v0: 60000
  Reacher-v5: 100000
  Swimmer-v5: 100000
gym_packages: [benchmarks.own_tasks]
seeds: 5
first_seed: 1
evaluation: {points: 5, episodes: 5, final_episodes: 50}
baseline: ppo
all_arms: {algo: stile, config: ../untuned.yml}
arms:
  ppo: {hyperparams: {nu: 0, standardize: true}}
  stile: {}

# STILE with restarts on more tasks with a sparse reward. STILE at nu 0 is PPO, in half the time.
envs:
  MiniGrid-DoorKey-8x8-v0: 60000
  MiniGrid-MultiRoom-N6-v0: 1000000
  Taxi-v4: 150000
gym_packages: [minigrid]
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 5, final_episodes: 50}
baseline: ppo
all_arms: {algo: stile, config: ../untuned.yml}
arms:
  ppo: {hyperparams: {nu: 0, standardize: true}}
  stile: {wrappers: [VisitedStateReset]}

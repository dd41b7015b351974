# SAC with SB3's defaults, and the reward at the end.
envs: {Pendulum-v1: 15000, Hopper-v5: 100000}
seeds: 3
first_seed: 1
evaluation: {points: 5, episodes: 5, final_episodes: 30}
baseline: dense sac
all_arms: {algo: sac, config: ../untuned.yml}
arms:
  dense sac: {}
  redistributed: {wrappers: [EpisodicReward, RedistributeReward]}
  sac: {wrappers: [EpisodicReward]}

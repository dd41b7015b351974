# SVRDQN("MlpPolicy", env) against DQN("MlpPolicy", env). Run it from the repository's root.
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0]
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 5, final_episodes: 20}
baseline: dqn
all_arms: {config: benchmarks/untuned.yml}
arms:
  dqn: {}
  svr_dqn: {}
  adam: {algo: svr_dqn, optimizer: Adam}

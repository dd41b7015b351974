# The same line where rewards guide the agent, where luck is large, and in raw units.
envs: [FrozenLake8x8-v1, Hopper-v5, CartPole-v1, MountainCar-v0, Acrobot-v1, sb3_vr/Catcher-v0]
gym_packages: [sb3_vr]
n_timesteps: 100000
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 5, final_episodes: 30}
baseline: ppo
all_arms: {algo: stile, config: ../untuned.yml}
arms:
  ppo: {hyperparams: {nu: 0, standardize: true}}
  stile: {wrappers: [VisitedStateReset]}

# SVRDQN gets half of DQN's steps.
envs: [MinAtar/Breakout-v1, MinAtar/SpaceInvaders-v1, MinAtar/Asterix-v1]
seeds: 3
first_seed: 1
evaluation: {points: 10, episodes: 20, final_episodes: 100}
baseline: dqn
arms:
  # DQN's own update, in less time than stock DQN takes.
  dqn: {algo: svr_dqn, config: dqn_minatar, optimizer: Adam, hyperparams: {double_q: false}}
  svr_dqn: {hyperparams: {n_timesteps: 250000}}
  adam: {algo: svr_dqn, optimizer: Adam, hyperparams: {n_timesteps: 250000}}

# Picks the baseline's step size, on a tuning seed. These settings of SVRDQN are DQN's own update, in less time.
envs: [MinAtar/Breakout-v1, MinAtar/SpaceInvaders-v1, MinAtar/Asterix-v1]
seeds: [100]
evaluation: {points: 10, episodes: 20, final_episodes: 50}
final_share: 0.2
baseline: step 3e-4
all_arms: {algo: svr_dqn, config: dqn_minatar, optimizer: Adam, hyperparams: {defaults: dqn, double_q: false}}
arms:
  step 1e-4: {hyperparams: {learning_rate: 1e-4}}
  step 3e-4: {hyperparams: {learning_rate: 3e-4}}
  step 1e-3: {hyperparams: {learning_rate: 1e-3}}

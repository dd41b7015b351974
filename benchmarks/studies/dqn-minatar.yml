# SVRDQN with no settings, against a tuned DQN with 500,000 steps.
envs: [MinAtar/Breakout-v1, MinAtar/SpaceInvaders-v1, MinAtar/Asterix-v1]
seeds: 3
first_seed: 1
evaluation: {points: 10, episodes: 20, final_episodes: 100}
baseline: dqn
all_arms: {algo: svr_dqn, config: ../untuned.yml, hyperparams: {n_timesteps: 250000}}
arms:
  # DQN's own update, in less time than stock DQN takes.
  dqn: {config: dqn_minatar, optimizer: Adam, hyperparams: {defaults: dqn, double_q: false, n_timesteps: 500000}}
  half the steps: {}
  equal steps: {hyperparams: {n_timesteps: 500000}}
  # In half the steps, each without one part.
  no SVRG: {optimizer: Adam}
  no advantage learning: {hyperparams: {advantage_learning: 0}}
  no weight decay: {hyperparams: {weight_decay: 0}}
  no layer norm: {policy_kwargs: {features_extractor_kwargs: {layer_norm: false}}}

# optimizer_class=SVRGAdam against Adam in stock QRDQN. The final score is the mean over a run's second half.
envs: [CartPole-v1, Acrobot-v1]
n_timesteps: 20000
seeds: 10
first_seed: 1
evaluation: {points: 10, episodes: 5, final_episodes: 5}
final_share: 0.5
baseline: adam
all_arms: {algo: qrdqn, config: svrg_dqn, policy_kwargs: {n_quantiles: 10}, hyperparams: {exploration_fraction: 0.1}}
arms:
  adam: {optimizer: Adam}
  svrg: {}

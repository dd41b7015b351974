# optimizer_class=SVRGAdam against Adam in stock TD3. The final score is the mean over a run's second half.
envs: [Pendulum-v1, InvertedPendulum-v5]
n_timesteps: 8000
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 5, final_episodes: 5}
final_share: 0.5
baseline: adam
all_arms:
  algo: td3
  config: svrg_td3
  hyperparams: {learning_starts: 1000, learning_rate: 1e-3, batch_size: 32}
  policy_kwargs: {net_arch: [64, 64]}
arms:
  adam: {optimizer: Adam}
  svrg: {}

envs: {CartPole-v1: 64}
seeds: 1
evaluation: {points: 1, episodes: 1, final_episodes: 1}
all_arms: {policy_kwargs: {net_arch: [4]}}
arms:
  svrg: {algo: ppo, optimizer: SVRGAdam, hyperparams: {n_envs: 1, n_steps: 32, batch_size: 16, n_epochs: 1}}
  svr_dqn: {config: untuned.py}

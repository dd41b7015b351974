# SVRDQN with no settings, in half the steps of the zoo's tuned DQN and then in twice as many as that.
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3]
seeds: 5
first_seed: 11
evaluation: {points: 10, episodes: 5, final_episodes: 50}
baseline: dqn
arms:
  dqn: {}
  half the steps: &ours
    algo: svr_dqn
    config: ../untuned.yml
    per_env:
      CartPole-v1: {hyperparams: {n_timesteps: 25000}}
      Acrobot-v1: {hyperparams: {n_timesteps: 50000}}
      MountainCar-v0: {hyperparams: {n_timesteps: 60000}}
      LunarLander-v3: {hyperparams: {n_timesteps: 50000}}
  twice the steps:
    <<: *ours
    per_env:
      CartPole-v1: {hyperparams: {n_timesteps: 100000}}
      Acrobot-v1: {hyperparams: {n_timesteps: 200000}}
      MountainCar-v0: {hyperparams: {n_timesteps: 240000}}
      LunarLander-v3: {hyperparams: {n_timesteps: 200000}}
  # In half the steps, each without one part.
  no SVRG: {<<: *ours, optimizer: Adam}
  no standardising: {<<: *ours, hyperparams: {standardize: false}}
  no averaging: {<<: *ours, hyperparams: {target_average: 0}}

# What SVRG adds to a Double DQN that is tuned for each task.
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3]
seeds: 5
first_seed: 11
evaluation: {points: 10, episodes: 5, final_episodes: 50}
baseline: dqn
arms:
  dqn: {}
  svr_dqn: {config: &tuned ../double_dqn_tuned.yml}
  adam: {algo: svr_dqn, config: *tuned, optimizer: Adam}
  # An SVRG update differentiates four minibatches' worth of rows.
  adam 4x batch: {algo: svr_dqn, config: *tuned, optimizer: Adam, hyperparams: {batch_size: 256}}
  # The rows of 8 updates in one.
  algorithm 3.1:
    algo: svr_dqn
    config: *tuned
    hyperparams: {rule: thesis, batch_size: 512, gradient_steps: 1}
    per_env: {Acrobot-v1: {hyperparams: {gradient_steps: 2}}}

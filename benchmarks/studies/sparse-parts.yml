# STILE with restarts on two hard tasks, and the same without each of its parts. STILE at nu 0 is PPO, in half the time.
envs:
  MiniGrid-KeyCorridorS3R3-v0: 350000
  PointMaze_Large-v3:
    n_timesteps: 200000
    env_kwargs:
      continuing_task: false  # so the score is the share of successes
      maze_map:  # the large maze, from cell (1, 1) to (7, 10)
        - [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
        - [1, r, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1]
        - [1, 0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 1]
        - [1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1]
        - [1, 0, 1, 1, 1, 1, 0, 1, 1, 1, 0, 1]
        - [1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1]
        - [1, 1, 0, 1, 0, 1, 0, 1, 0, 1, 1, 1]
        - [1, 0, 0, 1, 0, 0, 0, 1, 0, 0, g, 1]
        - [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
gym_packages: [minigrid, gymnasium_robotics]
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 5, final_episodes: 50}
baseline: ppo
all_arms: {algo: stile, config: ../untuned.yml}
arms:
  ppo: {hyperparams: {nu: 0, standardize: true}}
  stile: {wrappers: [VisitedStateReset]}
  no restarts: {wrappers: [{VisitedStateReset: {restart_share: 0}}]}
  no shortening: {wrappers: [VisitedStateReset], hyperparams: {stitching: false}}
  no imitation: {wrappers: [VisitedStateReset], hyperparams: {nu: 0}}

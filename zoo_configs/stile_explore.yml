# For a sparse reward: STILE with restarts, and every setting at its default.
#   sb3-vr train --algo stile -conf stile_explore --env MiniGrid-DoorKey-8x8-v0 --gym-packages minigrid
default: &default
  n_timesteps: 200000
  policy: MlpPolicy
  env_wrapper:
    - sb3_vr.VisitedStateReset

# Serves every MiniGrid task.
minigrid:
  <<: *default
  env_wrapper:
    - sb3_vr.MiniGridView
    - sb3_vr.VisitedStateReset

# Serves every task with Dict observations of Gymnasium-Robotics, such as its mazes.
gymnasium_robotics:
  <<: *default
  policy: MultiInputPolicy

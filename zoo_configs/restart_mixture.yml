# Half of the episodes start from the discounted visitation measure.
# For ppo and a2c, each with its own default settings. The restart_* configs differ in their starts alone.
#   python -m rl_zoo3.train --algo ppo --env sb3_vr/Catcher-v0 --gym-packages sb3_vr --conf-file zoo_configs/restart_mixture.yml

default: &default
  policy: MlpPolicy
  n_timesteps: 100000
  gamma: 0.99
  env_wrapper:
    - sb3_vr.VisitedStateReset:
        distribution: mixture
  callback: sb3_vr.RestartCallback

# These three scale their own observations.
sb3_vr/MassSpringDamper-v0: &task
  <<: *default
  n_timesteps: 50000
  normalize: "dict(norm_obs=False, norm_reward=True)"

sb3_vr/Catcher-v0:
  <<: *task
  gamma: 0.95

sb3_vr/ShipSteering-v0: *task

Hopper-v5: &mujoco
  <<: *default
  n_timesteps: 1000000
  normalize: true

Ant-v5: *mujoco
HalfCheetah-v5: *mujoco
Humanoid-v5: *mujoco
HumanoidStandup-v5: *mujoco
Walker2d-v5: *mujoco
Swimmer-v5: *mujoco

Reacher-v5: &short_mujoco
  <<: *mujoco
  n_timesteps: 300000

Pusher-v5: *short_mujoco
InvertedPendulum-v5: *short_mujoco
InvertedDoublePendulum-v5: *short_mujoco

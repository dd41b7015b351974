# Training episodes are cut at 20 or 50 steps; evaluation's are whole. STILE at nu 0 is PPO, in half the time.
envs:
  CartPole-v1:
  Acrobot-v1:
  sb3_vr/Catcher-v0:
  sb3_vr/ShipSteering-v0:
  Hopper-v5: 400000
gym_packages: [sb3_vr]
n_timesteps: 40960
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 3, final_episodes: 10}
baseline: true starts
all_arms:
  algo: stile
  config: restart_true
  hyperparams: {nu: 0}
  max_episode_steps: 20
  per_env:
    CartPole-v1: {hyperparams: {normalize: true}}
    Acrobot-v1: {hyperparams: {normalize: true}, max_episode_steps: 50}
    Hopper-v5: {max_episode_steps: 50}
arms:
  true starts: {}
  mixture: {wrappers: [{VisitedStateReset: {distribution: mixture}}]}
  1 component: {wrappers: [{VisitedStateReset: {distribution: mixture, n_components: 1}}]}
  16 components: {wrappers: [{VisitedStateReset: {distribution: mixture, n_components: 16}}]}

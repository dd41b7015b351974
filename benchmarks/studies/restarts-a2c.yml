# As restarts, under A2C with Monte Carlo returns: lambda is 1, and only a rollout's last episode is bootstrapped.
envs: [sb3_vr/MassSpringDamper-v0, sb3_vr/Catcher-v0, sb3_vr/ShipSteering-v0]
gym_packages: [sb3_vr]
n_timesteps: 20000
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 3, final_episodes: 10}
baseline: true starts
all_arms:
  algo: a2c
  hyperparams: {n_steps: 200, gae_lambda: 1, learning_rate: 1e-3, normalize_advantage: true}
arms:
  true starts: {config: restart_true}
  mixture: {config: restart_mixture}
  slides: {config: restart_slides}
  uniform: {config: restart_uniform}

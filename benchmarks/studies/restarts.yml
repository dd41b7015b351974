# The slides' three tasks and three arms, and our default, under PPO. STILE at nu 0 is PPO, in half the time.
envs: [sb3_vr/MassSpringDamper-v0, sb3_vr/Catcher-v0, sb3_vr/ShipSteering-v0]
gym_packages: [sb3_vr]
n_timesteps: 40960
seeds: 5
first_seed: 1
evaluation: {points: 10, episodes: 3, final_episodes: 10}
baseline: true starts
all_arms: {algo: stile, hyperparams: {nu: 0}}
arms:
  true starts: {config: restart_true}
  mixture: {config: restart_mixture}
  slides: {config: restart_slides}
  uniform: {config: restart_uniform}

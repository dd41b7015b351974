# The reward comes only at an episode's end. STILE at nu 0 is PPO, to rounding, and takes half the time.
envs: [Hopper-v5, HalfCheetah-v5, Walker2d-v5]
n_timesteps: 400000
seeds: 5
first_seed: 1
evaluation: {points: 8, episodes: 3, final_episodes: 10}
baseline: ppo
all_arms: {algo: stile, wrappers: [EpisodicReward], hyperparams: {nu: 0.3, stitching: true, standardize: false}}
arms:
  ppo: {hyperparams: {nu: 0}}
  stile: {}
  reward model only: {hyperparams: {nu: 0, credit: model}}
  even spread only: {hyperparams: {nu: 0, credit: even}}
  plain self-imitation: {hyperparams: {stitching: false, credit: none}}

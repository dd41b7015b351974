# optimizer_class=SVRGAdam against Adam in stock PPO, with SB3's defaults and normalisation.
envs: {Acrobot-v1: 28672, InvertedDoublePendulum-v5: 28672}
seeds: 5
first_seed: 1
evaluation: {points: 7, episodes: 5, final_episodes: 20}
baseline: adam
all_arms: {algo: ppo, config: svrg_ppo, hyperparams: {normalize: true}}
arms:
  adam: {optimizer: Adam}
  svrg: {}

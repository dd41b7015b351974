# The scheduler with its action masks. At nu 0, MaskableSTILE is MaskablePPO.
envs: {Scheduler-v0: 60000}
gym_packages: [benchmarks.own_tasks]
seeds: 5
first_seed: 1
evaluation: {points: 5, episodes: 20, final_episodes: 2000}
baseline: maskable ppo
all_arms: {config: ../untuned.yml}
arms:
  maskable ppo: {algo: maskable_stile, hyperparams: {nu: 0}}
  maskable_stile: {}
  svr_dqn: {hyperparams: {use_masking: true}}
  svr_dqn redistributed: {algo: svr_dqn, wrappers: [RedistributeReward], hyperparams: {use_masking: true}}

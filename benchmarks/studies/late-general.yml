# Late rewards that are not MuJoCo's kind. Every arm is STILE with no settings but those named. At nu 0 it is PPO.
envs:
  LunarLander-v3: 200000
  Reacher-v5: 100000
  InvertedDoublePendulum-v5: 100000
  Beacon-v0: 50000
  Thermostat-v0: 50000
gym_packages: [benchmarks.own_tasks]
seeds: 5
first_seed: 1
evaluation: {points: 5, episodes: 5, final_episodes: 50}
baseline: dense ppo
all_arms: {algo: stile, config: ../untuned.yml}
arms:
  dense ppo:
    hyperparams: {nu: 0, standardize: true}
    per_env: {Beacon-v0: &dense {train_env_kwargs: {late: false}}, Thermostat-v0: *dense}
  stile:
    per_env: &late
      LunarLander-v3: &episodic {wrappers: [EpisodicReward]}
      Reacher-v5: *episodic
      InvertedDoublePendulum-v5: *episodic
  ppo: {hyperparams: {nu: 0, standardize: true}, per_env: *late}

# The Double DQN baseline of svr_dqn_thesis: the same settings, with Adam. Train it with --algo svr_dqn.
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  defaults: dqn
  # From the thesis: 40M frames, with epsilon falling over the first million, and 160 evaluations of 100 games.
  n_timesteps: 10000000
  batch_size: 512
  train_freq: 128
  exploration_fraction: 0.025
  exploration_final_eps: 0.1
  callback:
    - sb3_vr.zoo.atari.ThesisEvaluation:
        every: 62500
        n_episodes: 100
  # The thesis does not give the rest. The buffer takes 28 GB when full.
  learning_rate: 2.5e-4
  buffer_size: 1000000
  optimize_memory_usage: true
  replay_buffer_kwargs: "dict(handle_timeout_termination=False)"
  learning_starts: 50000
  target_update_interval: 10000
  optimizer_class: torch.optim.Adam

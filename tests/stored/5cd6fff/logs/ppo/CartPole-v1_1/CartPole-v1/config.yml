!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 16
  - - callback
    - !!python/object:sb3_vr.sb3.restart_callback.RestartCallback
      globals: {}
      locals: {}
      n_calls: 0
      num_timesteps: 0
      parent: null
      verbose: 0
  - - env_wrapper
    - sb3_vr.VisitedStateReset
  - - n_epochs
    - 1
  - - n_steps
    - 32
  - - n_timesteps
    - 64
  - - normalize
    - true
  - - policy
    - MlpPolicy
  - - policy_kwargs
    - net_arch:
      - 4
      optimizer_class: !!python/name:sb3_vr.sb3.optimizer.SVRGAdam ''

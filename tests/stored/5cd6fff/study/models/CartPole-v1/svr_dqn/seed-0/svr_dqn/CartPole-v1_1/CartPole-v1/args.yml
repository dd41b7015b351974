!!python/object/apply:collections.OrderedDict
- - - algo
    - svr_dqn
  - - env
    - CartPole-v1
  - - env_kwargs
    - {}
  - - seed
    - 0

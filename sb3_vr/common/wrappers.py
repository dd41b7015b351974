"""Walking a stack of gymnasium wrappers."""

import gymnasium as gym


def layers_of(env: gym.Env) -> list[gym.Env]:
    """Every wrapper from the outside in, and then the environment."""
    layers = [env]
    while isinstance(env, gym.Wrapper):
        env = env.env
        layers.append(env)
    return layers

"""The private members of gymnasium's wrappers and environments, and of those built on it."""

import inspect
import math
from typing import Any

import gymnasium as gym
import numpy as np


def time_limit(layer: gym.Env) -> float:
    return layer._max_episode_steps if isinstance(layer, gym.wrappers.TimeLimit) else math.inf


def can_observe(env: Any) -> bool:
    """Whether :func:`observation` needs nothing but the env."""
    return hasattr(env, "_get_obs") and not inspect.signature(env._get_obs).parameters


def observation(env: Any, *arguments: Any) -> Any:
    """Of the env's present state."""
    return env._get_obs(*arguments)


def acrobot_observation(env: Any) -> np.ndarray:
    return env._get_ob()


def atari_info(env: Any) -> dict[str, Any]:
    return env._get_info()


def mujoco_reset_info(env: Any) -> dict[str, Any]:
    return env._get_reset_info()


def is_cliff(env: Any, cell: tuple[int, ...]) -> bool:
    return bool(env._cliff[cell])


def is_walker(env: Any) -> bool:
    """Whether this MuJoCo task moves on an endless floor."""
    return hasattr(env, "_exclude_current_positions_from_observation") or "Standup" in type(env).__name__

"""Checks of the env and the bounds that VisitedStateReset is given."""

from typing import Any

import gymnasium as gym
import numpy as np

from sb3_vr.common.wrappers import layers_of
from sb3_vr.restarts.state_access.base import Box, StateAccess, checked_box


def check_stack(env: gym.Env, ours: type) -> None:
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"VisitedStateReset wraps one gymnasium.Env, not {env!r}. Use VisitedStateReset(gym.make(env_id)), "
            "or make_vec_env(env_id, wrapper_class=VisitedStateReset) for several."
        )
    for layer in layers_of(env):
        if isinstance(layer, ours):
            raise ValueError("This env is already wrapped in VisitedStateReset: wrap it once.")
        if isinstance(layer, gym.wrappers.Autoreset):
            raise ValueError("An inner Autoreset would keep every reset from VisitedStateReset: put it outside.")


def uniform_box(access: StateAccess, distribution: str, bounds: Any) -> Box | None:
    if bounds is None:
        return access.bounds
    if distribution != "uniform":
        raise ValueError(f"bounds has no effect on distribution={distribution!r}: remove it, or choose 'uniform'.")
    if access.bounds is None:
        raise ValueError(
            f"bounds cannot be used with {type(access.env).__name__}, which starts only from visited states. "
            "Remove it, or give the env get_restart_state(), set_restart_state() and restart_bounds."
        )
    low, high = checked_box("bounds", bounds)
    own_low, own_high = access.bounds
    if low.shape != own_low.shape or (low > own_high).any() or (high < own_low).any():
        raise ValueError(f"bounds={bounds!r} must overlap the env's own: {own_low.tolist()} to {own_high.tolist()}.")
    return np.maximum(low, own_low), np.minimum(high, own_high)

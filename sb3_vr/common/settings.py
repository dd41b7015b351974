"""Checks on the settings that our algorithms inherit from SB3, which takes them on trust."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_vr.common import checks
from sb3_vr.common.signatures import arguments_of

Check = Callable[[str, Any], Any]

share: Check = partial(checks.number, low=0, high=1)
positive: Check = partial(checks.number, above=True)
count: Check = partial(checks.integer, low=0)
batch: Check = partial(checks.integer, high=2**20)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def schedule(name: str, value: Any) -> Any:
    return value if callable(value) else checks.number(name, value)


def norm_limit(name: str, value: Any) -> float:
    return math.inf if value == math.inf else positive(name, value)


COMMON: dict[str, Check] = {
    "learning_rate": schedule,
    "batch_size": batch,
    "gamma": share,
    "max_grad_norm": norm_limit,
    "seed": optional(count),
}


def cleaned(values: Mapping[str, Any], rules: Mapping[str, Check]) -> dict[str, Any]:
    """The entries of ``values`` that have a rule, checked and as plain Python values."""
    return {name: check(name, values[name]) for name, check in rules.items() if name in values}


def check_load_overrides(algorithm: type[BaseAlgorithm], overrides: Mapping[str, Any]) -> None:
    """``load`` writes any keyword into the model, so a mistyped one would change nothing, unnoticed."""
    own = arguments_of(BaseAlgorithm, "load")
    attributes = {"exploration_rate", "num_timesteps", "n_envs", "lr_schedule", "observation_space", "action_space"}
    ours = [parent for parent in algorithm.__mro__ if issubclass(parent, BaseAlgorithm)]
    arguments = {name for parent in ours for name in arguments_of(parent)}
    public = [name for name in overrides if not name.startswith("_")]
    checks.known_settings(algorithm.__name__, public, {*arguments, *own, *attributes})

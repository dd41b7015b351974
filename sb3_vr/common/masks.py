"""Action masks, by sb3-contrib's conventions: an env's ``action_masks()`` gives a flag for each choice."""

import inspect
import logging
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

_METHOD = "action_masks"


def choices(space: spaces.Space) -> list[int]:
    """How many each part of an action has."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n).tolist()  # type: ignore[attr-defined]


def require_masks(env: VecEnv) -> None:
    if not env.has_attr(_METHOD):
        raise ValueError(
            "The env has no action_masks() method. Add one, wrap it in sb3_contrib's ActionMasker, or give "
            "use_masking=False."
        )


def current_masks(env: VecEnv) -> np.ndarray:
    """(envs, choices) of bool."""
    masks, size = np.array(env.env_method(_METHOD), bool).reshape(env.num_envs, -1), sum(choices(env.action_space))
    if masks.shape[1] != size:
        raise ValueError(f"action_masks() gave {masks.shape[1]} flags, and {env.action_space} needs {size}.")
    return masks


def first_legal(space: spaces.Space, priorities: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The action made of the allowed choices with the highest priorities, which lie in [0, 1)."""
    parts = np.split(priorities + mask, np.cumsum(choices(space))[:-1])
    return np.reshape([part.argmax() for part in parts], space.shape or ())


def random_action(env: gym.Env, space: spaces.Space | None = None) -> Any:
    """Drawn by the generator of ``space``, or of the env's own, and among the allowed actions if it has masks."""
    space = env.action_space if space is None else space
    if not env.has_wrapper_attr(_METHOD):
        return space.sample()
    mask = np.ravel(env.get_wrapper_attr(_METHOD)()).astype(bool)
    return first_legal(space, space.np_random.random(len(mask)), mask)[()]


def note_unused_masks(model: Any, remedy: str) -> None:
    if model.env is not None and model.env.has_attr(_METHOD):
        message = "The env has action_masks(), which %s does not use as it stands. To rule those actions out, %s."
        logging.getLogger("sb3_vr").warning(message, type(model).__name__, remedy)


class _Masked:
    def __init__(self, model: Any, env: VecEnv) -> None:
        self._model, self._env = model, env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.predict(*args, action_masks=current_masks(self._env), **kwargs)


def heeding_masks(model: Any, env: VecEnv) -> Any:
    """For a loop that knows no masks: ``model``, with those of ``env`` in each ``predict`` if it trains with masks."""
    takes_masks = _METHOD in inspect.signature(model.predict).parameters and getattr(model, "use_masking", True)
    return _Masked(model, env) if takes_masks and env.has_attr(_METHOD) else model

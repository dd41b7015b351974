"""Stable-Baselines3's private members, as used from outside the class that has them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_vr.hosts.patching import replaced


def as_vec_env(env: GymEnv | str) -> VecEnv:
    """``env`` as a model would wrap it."""
    return BaseAlgorithm._wrap_env(maybe_make_env(env, 0))


def optimizer_paths(model: BaseAlgorithm) -> list[str]:
    """The dotted names of the optimizers in the model's policy, such as ``actor.optimizer``."""
    return [name for name in model._get_torch_save_params()[0] if name.endswith(".optimizer")]


class ExcludingFromFiles:
    """Stands as one model's list of what ``save`` leaves out, and adds ``name`` and itself to it."""

    def __init__(self, model: BaseAlgorithm, name: str) -> None:
        self._model, self._name = model, name
        vars(model)["_excluded_save_params"] = self

    def __call__(self) -> list[str]:
        return [*type(self._model)._excluded_save_params(self._model), self._name, "_excluded_save_params"]


def before_this_update(model: BaseAlgorithm) -> dict[str, int]:
    """The attributes for a copy that repeats the update in hand. TD3 and CrossQ have counted it already."""
    return {"_n_updates": model._n_updates - 1}


def greedy_actions(network: BasePolicy, observations: Any) -> Tensor:
    return network._predict(observations)


def minibatches_with(buffer: Any, batch_size: int, extend: Callable[[Any, np.ndarray], Any]) -> Iterator[Any]:
    """``buffer.get(batch_size)``, with each minibatch passed through ``extend`` together with its rows' indices."""
    owner, batches = getattr(buffer, "__wrapped__", buffer), iter(buffer.get(batch_size))
    take = owner._get_samples
    while True:
        with replaced(owner, "_get_samples", lambda rows, *args, **kwargs: extend(take(rows, *args, **kwargs), rows)):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch

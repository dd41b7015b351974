"""How SVRDQN's settings are checked, and where those of its optimizer live."""

import pkgutil
from dataclasses import replace
from functools import partial
from typing import Any

from stable_baselines3.common.type_aliases import TrainFreq

from sb3_vr.common import checks, settings
from sb3_vr.fast.model import BACKEND
from sb3_vr.svrg.optimizer import SVRGOptimizer


def _train_freq(name: str, value: Any) -> Any:
    if isinstance(value, TrainFreq):
        return value
    if isinstance(value, tuple | list) and len(value) == 2:
        return checks.integer(name, value[0]), value[1]
    return checks.integer(name, value)


def resolved_class(name: str, value: Any) -> Any:
    try:
        resolved = pkgutil.resolve_name(value) if isinstance(value, str) else value
    except ImportError, AttributeError, ValueError:
        resolved = None
    if not callable(resolved):
        raise ValueError(f"{name}={value!r} is not valid: give a class or its full name, such as 'torch.optim.Adam'.")
    return resolved


RULES: dict[str, settings.Check] = {
    **settings.COMMON,
    "buffer_size": checks.integer,
    "learning_starts": settings.count,
    "tau": settings.share,
    "train_freq": _train_freq,
    "gradient_steps": partial(checks.integer, low=-1),
    "n_steps": checks.integer,
    "target_update_interval": checks.integer,
    "exploration_fraction": checks.number,
    "exploration_initial_eps": settings.share,
    "exploration_final_eps": settings.share,
    "double_q": checks.flag,
    "standardize": checks.flag,
    "target_average": settings.count,
    "advantage_learning": partial(checks.number, low=0, high=0.99),
    "weight_decay": checks.number,
    "use_masking": checks.flag,
    "backend": BACKEND,
    "inner_batch_size": settings.batch,
    "optimizer_class": settings.optional(resolved_class),
}


class OptimizerSetting:
    """A setting whose home is the SVRGAdam, while the model has one. Files take it from the model's ``vars``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @staticmethod
    def _optimizer(model: Any) -> SVRGOptimizer | None:
        optimizer = getattr(vars(model).get("policy"), "optimizer", None)
        return optimizer if isinstance(optimizer, SVRGOptimizer) else None

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        optimizer = self._optimizer(model)
        return getattr(optimizer.settings, self._name) if optimizer else vars(model)[self._name]

    def __set__(self, model: Any, value: Any) -> None:
        if optimizer := self._optimizer(model):
            optimizer.settings = replace(optimizer.settings, **{self._name: value})
        vars(model)[self._name] = value

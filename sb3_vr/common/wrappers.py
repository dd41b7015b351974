"""Walking a stack of gymnasium wrappers, and stepping in between its layers."""

import sys
from copy import deepcopy
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import gymnasium as gym


def layers_of(env: gym.Env) -> list[gym.Env]:
    """Every wrapper from the outside in, and then the environment."""
    layers = [env]
    while isinstance(env, gym.Wrapper):
        env = env.env
        layers.append(env)
    return layers


def is_sb3_monitor(layer: gym.Env) -> bool:
    """There is none in a program that has not imported it."""
    module = sys.modules.get("stable_baselines3.common.monitor")
    return module is not None and isinstance(layer, module.Monitor)


def is_monitor(layer: gym.Env) -> bool:
    return is_sb3_monitor(layer) or isinstance(layer, gym.wrappers.RecordEpisodeStatistics)


def keeps_episodes(layer: gym.Env) -> bool:
    """Whether it is known to pass on each step's reward and termination as they are."""
    if isinstance(layer, gym.ObservationWrapper | gym.ActionWrapper):
        return type(layer).step.__module__.startswith("gymnasium.")
    known = ("Wrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Monitor", "RecordEpisodeStatistics")
    return type(layer).step.__qualname__.partition(".")[0] in known


class StepOverride:
    """Stands in for the ``step`` of one wrapper. It is an object, not a closure, so that the stack still pickles.

    :param owner: what it works for
    """

    def __init__(self, layer: Any, owner: Any) -> None:
        self.layer, self.owner = layer, owner
        self.step = vars(layer).get("step") or partial(type(layer).step, layer)

    @classmethod
    def install(cls, layer: gym.Env, owner: Any) -> Any:
        """The override of this class and owner on ``layer``, added if there is none."""
        present = vars(layer).get("step")
        while isinstance(present, StepOverride):
            if isinstance(present, cls) and present.owner is owner:
                return present
            present = present.step
        vars(layer)["step"] = override = cls(layer, owner)
        return override


class LastInfo(dict):
    """An episode's last info, with a say in the score that a VecMonitor writes into it, in whatever process."""

    def copy(self) -> LastInfo:
        return _rebuilt(type(self), self, vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> LastInfo:
        return _rebuilt(type(self), deepcopy(dict(self), memo), vars(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # in a file, such as HER's buffer

    def __init_subclass__(cls) -> None:
        # On its way from a worker it stays what it is.
        ForkingPickler.register(cls, lambda info: (_rebuilt, (cls, dict(info), vars(info))))


def _rebuilt(cls: type, items: dict[str, Any], attributes: dict[str, Any]) -> Any:
    info = cls(items)
    vars(info).update(attributes)
    return info

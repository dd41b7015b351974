"""Keep restarted episodes out of every score that Stable-Baselines3 records.

Only the wrappers in a stack that holds VisitedStateReset are changed, one instance at a time; no class is patched.
"""

import sys
from copy import deepcopy
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import gymnasium as gym

from sb3_vr.hosts import call_stack
from sb3_vr.restarts.shim import RestartShim


def is_monitor(layer: gym.Env) -> bool:
    """Whether this is SB3's Monitor. There is none in a program that has not imported it."""
    module = sys.modules.get("stable_baselines3.common.monitor")
    return module is not None and isinstance(layer, module.Monitor)


class StepOverride:
    """Stands in for the ``step`` of one wrapper. It is an object, not a closure, so that the stack still pickles."""

    def __init__(self, layer: Any, shim: RestartShim) -> None:
        self.layer, self.shim = layer, shim
        self.step = vars(layer).get("step") or partial(type(layer).step, layer)

    @classmethod
    def install(cls, layer: gym.Env, shim: RestartShim) -> Any:
        """The override of this class on ``layer``, added if there is none."""
        present = vars(layer).get("step")
        while isinstance(present, StepOverride):
            if isinstance(present, cls):
                return present
            present = present.step
        vars(layer)["step"] = override = cls(layer, shim)
        return override


class _SkipMonitor(StepOverride):
    """Takes the steps of restarted episodes past a monitor."""

    def __call__(self, action: Any) -> tuple:
        if not self.shim.restarted:
            return self.step(action)
        result = self.layer.env.step(action)
        if hasattr(self.layer, "total_steps"):
            self.layer.total_steps += 1
            self.layer.needs_reset = result[2] or result[3]
        return result


class _MarkLastInfo(StepOverride):
    """Sits on the outermost wrapper, where no other can end the episode unseen or rebuild the info."""

    def __call__(self, action: Any) -> tuple:
        result = self.step(action)
        if not (self.shim.restarted and (result[2] or result[3])):
            return result
        info = UnscoredInfo(result[4])
        info.pop("episode", None)
        return *result[:4], info


def guard_scores(layers: list[gym.Env], shim: RestartShim, in_vec_env: bool) -> None:
    """Have the monitors among ``layers``, and the SB3 code above them, count true-start episodes only."""
    for layer in layers:
        if is_monitor(layer) or isinstance(layer, gym.wrappers.RecordEpisodeStatistics):
            _SkipMonitor.install(layer, shim)
    if in_vec_env:
        _MarkLastInfo.install(layers[0], shim)


class UnscoredInfo(dict):
    """The last info of a restarted episode: it takes no ``episode`` key, and shows SB3 no ``is_success``.

    The model and a VecMonitor may live in another process than the wrapper, and this is all that reaches them.
    """

    def get(self, key: Any, default: Any = None) -> Any:
        if key == "is_success" and call_stack.caller_is_sb3():
            return default
        return super().get(key, default)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key != "episode":
            super().__setitem__(key, value)
            return
        # VecMonitor sets this key and then writes the same record to its file, so its next row is dropped.
        module = sys.modules.get("stable_baselines3.common.vec_env")
        caller = call_stack.calling_object()
        if module is not None and isinstance(caller, module.VecMonitor) and (writer := caller.results_writer):
            writer.write_row = lambda _: delattr(writer, "write_row")

    def copy(self) -> "UnscoredInfo":
        return UnscoredInfo(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "UnscoredInfo":
        return UnscoredInfo(deepcopy(dict(self), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # in a file, such as HER's buffer


# On its way from a worker it stays what it is.
ForkingPickler.register(UnscoredInfo, lambda info: (UnscoredInfo, (dict(info),)))

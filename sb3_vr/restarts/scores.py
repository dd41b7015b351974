"""Keep restarted episodes out of every score that Stable-Baselines3 records.

Only the wrappers in a stack that holds VisitedStateReset are changed, one instance at a time; no class is patched.
"""

import sys
from typing import Any

import gymnasium as gym

from sb3_vr.common.wrappers import LastInfo, StepOverride, is_monitor
from sb3_vr.hosts import call_stack
from sb3_vr.restarts.shim import RestartShim


class _SkipMonitor(StepOverride):
    """Takes the steps of restarted episodes past a monitor."""

    def __call__(self, action: Any) -> tuple:
        if not self.owner.restarted:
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
        if not (self.owner.restarted and (result[2] or result[3])):
            return result
        info = UnscoredInfo(result[4])
        info.pop("episode", None)
        return *result[:4], info


def guard_scores(layers: list[gym.Env], shim: RestartShim, in_vec_env: bool) -> None:
    """Have the monitors among ``layers``, and the SB3 code above them, count true-start episodes only."""
    for layer in layers:
        if is_monitor(layer):
            _SkipMonitor.install(layer, shim)
    if in_vec_env:
        _MarkLastInfo.install(layers[0], shim)


class UnscoredInfo(LastInfo):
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

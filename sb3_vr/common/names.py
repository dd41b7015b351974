"""The names under which our classes are stored. SB3, rl-zoo and RLlib all save a class as its module and name."""

import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Files of format 1 hold these names, and each opens as the one on the right.
STORED_NAMES = {
    "sb3_vr.sb3.minatar.MinAtarCNN": "sb3_vr.MinAtarCNN",
    "sb3_vr.sb3.optimizer.SVRGAdam": "sb3_vr.SVRGAdam",
    "sb3_vr.sb3.restart_callback.RestartCallback": "sb3_vr.RestartCallback",
    "sb3_vr.sb3.stile.STILE": "sb3_vr.STILE",
    "sb3_vr.sb3.svr_dqn.SVRDQN": "sb3_vr.SVRDQN",
    "sb3_vr.wrappers.rewards.EpisodicReward": "sb3_vr.EpisodicReward",
    "sb3_vr.wrappers.rewards.MaskedReward": "sb3_vr.MaskedReward",
    "sb3_vr.wrappers.scores.UnscoredInfo": "builtins.dict",  # in HER's buffers, which may keep infos
    "sb3_vr.wrappers.visited_state_reset.VisitedStateReset": "sb3_vr.VisitedStateReset",
}


def public[Class: type](package: str = "sb3_vr") -> Callable[[Class], Class]:
    """Have files name a class by the ``package`` that exports it, so that they outlive any move within it."""

    def rename(cls: Class) -> Class:
        cls.__module__ = package
        return cls

    return rename


def _stored_class(module: str, name: str) -> Any:
    if f"{module}.{name}" not in STORED_NAMES:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve_name(STORED_NAMES[f"{module}.{name}"])


def register_stored_modules() -> None:
    """Let pickle and YAML import the modules in ``STORED_NAMES``. Nothing is loaded until a file asks for it."""
    for path in STORED_NAMES:
        module = path.rpartition(".")[0]
        for name in (module.rpartition(".")[0], module):
            vars(sys.modules.setdefault(name, ModuleType(name)))["__getattr__"] = partial(_stored_class, name)

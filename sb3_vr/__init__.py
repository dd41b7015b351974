"""Variance reduction, self-imitation and visited-state restarts for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import sb3_vr.envs  # noqa: F401  (registers the sb3_vr/ tasks)

if TYPE_CHECKING:
    from sb3_vr.sb3.distance_plot import plot_distances as plot_distances
    from sb3_vr.sb3.minatar import MinAtarCNN as MinAtarCNN
    from sb3_vr.sb3.optimizer import SVRGAdam as SVRGAdam
    from sb3_vr.sb3.optimizer import use_svrg as use_svrg
    from sb3_vr.sb3.restart_callback import RestartCallback as RestartCallback
    from sb3_vr.sb3.stile import STILE as STILE
    from sb3_vr.sb3.svr_dqn import SVRDQN as SVRDQN
    from sb3_vr.wrappers.restart_plot import plot_starts as plot_starts
    from sb3_vr.wrappers.rewards import EpisodicReward as EpisodicReward
    from sb3_vr.wrappers.rewards import MaskedReward as MaskedReward
    from sb3_vr.wrappers.visited_state_reset import VisitedStateReset as VisitedStateReset
    from sb3_vr.zoo import register as register

__version__ = "0.1.0"

# Loaded on first use, so that a program pays only for the methods that it takes.
_MODULES = {
    "EpisodicReward": "wrappers.rewards",
    "MaskedReward": "wrappers.rewards",
    "MinAtarCNN": "sb3.minatar",
    "RestartCallback": "sb3.restart_callback",
    "STILE": "sb3.stile",
    "SVRDQN": "sb3.svr_dqn",
    "SVRGAdam": "sb3.optimizer",
    "VisitedStateReset": "wrappers.visited_state_reset",
    "plot_distances": "sb3.distance_plot",
    "plot_starts": "wrappers.restart_plot",
    "register": "zoo",
    "use_svrg": "sb3.optimizer",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sb3_vr' has no attribute {name!r}")
    return getattr(import_module(f"sb3_vr.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULES])

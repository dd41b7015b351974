"""Variance reduction, self-imitation and visited-state restarts for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import sb3_vr.envs  # noqa: F401  (registers the sb3_vr/ tasks)
from sb3_vr.common.names import register_stored_modules

if TYPE_CHECKING:
    from sb3_vr.credit.redistribute import RedistributeReward as RedistributeReward
    from sb3_vr.credit.redistribute import VecRedistributeReward as VecRedistributeReward
    from sb3_vr.credit.wrappers import EpisodicReward as EpisodicReward
    from sb3_vr.credit.wrappers import MaskedReward as MaskedReward
    from sb3_vr.dqn.minatar import MinAtarCNN as MinAtarCNN
    from sb3_vr.dqn.model import SVRDQN as SVRDQN
    from sb3_vr.envs.minigrid_view import MiniGridView as MiniGridView
    from sb3_vr.restarts.callback import RestartCallback as RestartCallback
    from sb3_vr.restarts.plot import plot_starts as plot_starts
    from sb3_vr.restarts.wrapper import VisitedStateReset as VisitedStateReset
    from sb3_vr.stile.distance_plot import plot_distances as plot_distances
    from sb3_vr.stile.maskable import MaskableSTILE as MaskableSTILE
    from sb3_vr.stile.model import STILE as STILE
    from sb3_vr.svrg.svrg_adam import SVRGAdam as SVRGAdam
    from sb3_vr.svrg.svrg_adam import use_svrg as use_svrg
    from sb3_vr.zoo import register as register

__version__ = "0.1.0"

# Loaded on first use, so that a program pays only for the methods that it takes.
_MODULES = {
    "EpisodicReward": "credit.wrappers",
    "MaskableSTILE": "stile.maskable",
    "MaskedReward": "credit.wrappers",
    "MinAtarCNN": "dqn.minatar",
    "MiniGridView": "envs.minigrid_view",
    "RedistributeReward": "credit.redistribute",
    "RestartCallback": "restarts.callback",
    "STILE": "stile.model",
    "SVRDQN": "dqn.model",
    "SVRGAdam": "svrg.svrg_adam",
    "VecRedistributeReward": "credit.redistribute",
    "VisitedStateReset": "restarts.wrapper",
    "plot_distances": "stile.distance_plot",
    "plot_starts": "restarts.plot",
    "register": "zoo",
    "use_svrg": "svrg.svrg_adam",
}
__all__ = list(_MODULES)
register_stored_modules()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sb3_vr' has no attribute {name!r}")
    return getattr(import_module(f"sb3_vr.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULES])

"""What ``register()`` adds to rl-zoo."""

import functools
import importlib.util
from typing import Any

import gymnasium as gym
import rl_zoo3
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from sb3_contrib import MaskablePPO

from sb3_vr.common.masks import heeding_masks
from sb3_vr.dqn.model import SVRDQN
from sb3_vr.hosts import zoo
from sb3_vr.stile.maskable import MaskableSTILE
from sb3_vr.stile.model import STILE
from sb3_vr.zoo import search_spaces
from sb3_vr.zoo.manager import Manager

ALGORITHMS: dict[str, Any] = {
    "svr_dqn": SVRDQN,
    "stile": STILE,
    "maskable_stile": MaskableSTILE,
    "maskable_ppo": MaskablePPO,
}


@functools.cache
def install() -> None:
    rl_zoo3.ALGOS.update(ALGORITHMS)
    HYPERPARAMS_SAMPLER.update(search_spaces.SAMPLERS)
    HYPERPARAMS_CONVERTER.update(search_spaces.CONVERTERS)
    zoo.build_managers_as(Manager)
    # enjoy shrinks the replay buffer only for the names that it knows.
    loaders = {name: algorithm.load for name, algorithm in ALGORITHMS.items()}
    loaders["svr_dqn"] = functools.partial(SVRDQN.load, buffer_size=1, optimize_memory_usage=False)
    zoo.load_for_enjoy_with(loaders, heeding_masks)
    if importlib.util.find_spec("minatar") and "MinAtar/Breakout-v1" not in gym.registry:
        # By name, since importing minatar.gym loads seaborn, which takes a second.
        for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders"):
            for version in (0, 1):
                gym.register(
                    f"MinAtar/{game.title().replace('_', '')}-v{version}",
                    "minatar.gym:BaseEnv",
                    # MinAtar sets no limit, and a greedy agent that idles at Seaquest's surface would hang evaluation.
                    max_episode_steps=10_000,
                    kwargs={"game": game, "use_minimal_action_set": bool(version)},
                )

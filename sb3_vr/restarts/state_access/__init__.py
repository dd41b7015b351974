"""Reading and writing the state of each family of environments."""

import pickle
from collections.abc import Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any

import gymnasium as gym

from sb3_vr.common.global_streams import globals_kept
from sb3_vr.restarts.state_access.base import OwnMethods, StateAccess
from sb3_vr.restarts.state_access.general import Copied, Replayed, failure_of, find_clocks

# By package and class name, so that no simulator is imported in order to be ruled out.
_FAMILIES = {
    ("gymnasium", "AcrobotEnv"): ("classic", "Acrobot"),
    ("gymnasium", "CartPoleEnv"): ("classic", "CartPole"),
    ("gymnasium", "Continuous_MountainCarEnv"): ("classic", "MountainCar"),
    ("gymnasium", "MountainCarEnv"): ("classic", "MountainCar"),
    ("gymnasium", "PendulumEnv"): ("classic", "Pendulum"),
    ("gymnasium", "BlackjackEnv"): ("classic", "Blackjack"),
    ("gymnasium", "CliffWalkingEnv"): ("classic", "CliffWalking"),
    ("gymnasium", "FrozenLakeEnv"): ("classic", "FrozenLake"),
    ("gymnasium", "TaxiEnv"): ("classic", "Taxi"),
    ("gymnasium", "MujocoEnv"): ("physics", "Mujoco"),
    ("gymnasium_robotics", "PointMazeEnv"): ("physics", "PointMaze"),
    ("gymnasium_robotics", "AntMazeEnv"): ("physics", "AntMaze"),
    ("minigrid", "MiniGridEnv"): ("grids", "grid_access"),
    ("gymnasium", "LunarLander"): ("games", "LunarLander"),
    ("minatar", "BaseEnv"): ("games", "MinAtar"),
    ("ale_py", "AtariEnv"): ("games", "Atari"),
}

_HOW_TO = """Add these two methods to it, to a subclass, or to a wrapper around it:

    def get_restart_state(self):
        return ...  # all that the next steps depend on: an array, or any object that can be deep-copied

    def set_restart_state(self, state):
        ...  # called just after reset()
        return observation
"""


def find_access(layers: Sequence[gym.Env]) -> StateAccess:
    """Access to the state of a stack of wrappers, given from the outside in. Users' own methods come first."""
    for layer in layers:
        missing = [name for name in ("get_restart_state", "set_restart_state") if not hasattr(layer, name)]
        if not missing:
            return OwnMethods(layer)
        if len(missing) == 1:
            raise TypeError(f"{type(layer).__name__} lacks {missing[0]}(), so it cannot be restarted. {_HOW_TO}")
    env = layers[-1]
    ways: list[tuple[Any, str]] = [(Copied, "Copying its attributes"), (Replayed, "Replaying its actions")]
    for base in type(env).__mro__:
        package = base.__module__.partition(".")[0]
        if family := _FAMILIES.get((package, base.__name__)):
            way = getattr(import_module(f"{__name__}.{family[0]}"), family[1])
            if type(env).__module__.partition(".")[0] == package:
                return way(env)
            # A subclass may keep more than its parent does.
            return _by_trial(env, [(way, f"Restoring it as a {base.__name__}"), *ways])
    return _by_trial(env, ways)


def _by_trial(env: gym.Env, ways: list[tuple[Any, str]]) -> StateAccess:
    """The first way that restores a state. The trial plays a few short episodes, and leaves no seed behind."""
    failures = []
    generator = deepcopy(env.np_random)
    with globals_kept():
        for way, verb in ways:
            try:
                failure = failure_of(access := way(env))
            except (pickle.PicklingError, TypeError, AttributeError, NotImplementedError) as error:
                failure = str(error)
            if failure is None:
                if type(access) is Copied:
                    find_clocks(access)
                env.np_random.bit_generator.state, access.replayed_steps = generator.bit_generator.state, 0
                return access
            failures.append(f"{verb} failed: {failure}.")
    raise TypeError(
        f"VisitedStateReset cannot restore the state of {type(env).__name__}. {' '.join(failures)} {_HOW_TO}"
    )

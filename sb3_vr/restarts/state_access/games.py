"""State access where the state is no vector: the fit is on observations, and a stored snapshot is restored."""

import zlib
from typing import Any

import numpy as np

from sb3_vr.hosts import simulators
from sb3_vr.restarts.state_access.base import Restored, StateAccess
from sb3_vr.restarts.state_access.general import Replayed


def _copied(value: Any) -> Any:
    """``deepcopy`` for nested lists and arrays, at a fraction of its cost."""
    if type(value) is list:
        return [_copied(item) for item in value]
    return value.copy() if type(value) is np.ndarray else value


class MinAtar(StateAccess):
    """The game's variables and the action that may stick. Its generator runs on, so restarts do not repeat."""

    FIXED = ("random", "channels", "action_map", "ramping")

    def capture(self, observation: Any) -> tuple[Any, Any]:
        game = self.env.game
        variables = {name: _copied(value) for name, value in vars(game.env).items() if name not in self.FIXED}
        return observation, (variables, game.last_action)

    def restore(self, state: Any, new_goal: bool) -> Restored:
        game = self.env.game
        variables, game.last_action = state
        vars(game.env).update({name: _copied(value) for name, value in variables.items()})
        return game.state(), {}


class Atari(StateAccess):
    """The emulator's state, and the screen, which the emulator does not paint again until it steps."""

    is_dear, observes_anew = True, False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if getattr(env, "sound_obs", False):
            raise ValueError("VisitedStateReset cannot restore Atari's sound: make the env with sound_obs=False.")

    def capture(self, observation: Any) -> tuple[Any, Any] | None:
        if self.env.ale.game_over():  # at the emulator's own frame limit, which a restart would not lift
            return None
        emulator = self.env.clone_state().serialize()
        return observation, (zlib.compress(emulator, 1), zlib.compress(observation.tobytes(), 1))

    def restore(self, state: Any, new_goal: bool) -> Restored:
        from ale_py import ALEState

        emulator, screen = map(zlib.decompress, state)
        self.env.restore_state(ALEState(emulator))
        observation = np.frombuffer(screen, np.uint8).reshape(self.env.observation_space.shape)
        return observation.copy(), simulators.atari_info(self.env)


class LunarLander(Replayed):
    """Box2D's contacts cannot be written."""

    labels = ("x", "y", "x velocity", "y velocity", "angle", "angular velocity", "left leg", "right leg")

"""The layer that writes a start into the environment, beneath the wrappers that transform observations.

Frame stacks, normalisers and delays then see a restart as they see any reset.
"""

from collections.abc import Callable, Iterable
from typing import Any
from uuid import uuid4

import gymnasium as gym
import numpy as np

from sb3_vr.common.wrappers import layers_of
from sb3_vr.restarts.starts import compact_features
from sb3_vr.restarts.state_access import StateAccess, find_access
from sb3_vr.restarts.visitation import Visit


class RestartShim(gym.Wrapper):
    """Does the native reset and then writes the first start from ``choose_starts`` that holds."""

    def __init__(self, access: StateAccess) -> None:
        super().__init__(access.env)
        self.access = access
        #: Whether the present episode began with a written state.
        self.restarted = False
        #: Called once, by the next reset that gets this far: after a lost life, Atari's wrappers keep it back.
        self.choose_starts: Callable[[], Iterable[Visit]] | None = None
        #: Whether a visited state gets a newly drawn goal, instead of the one that its episode had.
        self.new_goals = False
        self._observation: Any = None
        self._origin: dict | None = None
        self._lineage: int | None = None

    @classmethod
    def insert(cls, env: gym.Env) -> tuple[gym.Env, "RestartShim"]:
        """Put a shim directly above the layer that holds the state. Returns the stack and the shim."""
        layers = layers_of(env)
        for layer in layers:
            if isinstance(layer, cls):
                return env, layer
        shim = cls(find_access(layers))
        for layer in layers:
            if isinstance(layer, gym.Wrapper) and layer.env is shim.env:
                layer.env = shim
                return env, shim
        return shim, shim

    @property
    def spec(self) -> Any:  # type: ignore[override]
        # gym.make(spec) builds VisitedStateReset, which inserts the shim again.
        return self.env.spec

    def capture(self) -> Visit | None:
        """The present state."""
        captured = None if self._observation is None else self.access.capture(self._observation)
        return captured and Visit(compact_features(captured[0]), captured[1], self._origin, self._lineage)

    def step(self, action: Any) -> tuple:  # type: ignore[override]
        result = self.access.step(action)
        self._observation = result[0]
        return result

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        choose, self.choose_starts = self.choose_starts, None
        result = next(filter(None, map(self._restart, choose())), None) if choose else None
        self.restarted = result is not None
        if result is None:
            self._origin, self._lineage = self._generator_state(seed), uuid4().int
            result = self.access.reset(seed=seed, options=options)
        self._observation = result[0]
        return result

    def _generator_state(self, seed: int | None = None) -> dict | None:
        generator = self.env.np_random if seed is None else np.random.default_rng(seed)
        return dict(generator.bit_generator.state) if isinstance(generator, np.random.Generator) else None

    def _restart(self, start: Visit) -> tuple[Any, dict] | None:
        live, self._lineage = self._generator_state(), start.lineage
        if start.origin is None or live is None or (self.new_goals and self.access.takes_new_goal):
            new_goal, self._origin = True, live
            _, info = self.access.reset()
        else:
            # Repeating the episode's own reset brings back its goal, terrain and masses, wherever the env keeps them.
            new_goal, self._origin = False, start.origin
            self.env.np_random.bit_generator.state = start.origin
            _, info = self.access.reset()
            self.env.np_random.bit_generator.state = live
        restored = self.access.restore(start.state, new_goal)
        return restored and (restored[0], {**info, **restored[1]})

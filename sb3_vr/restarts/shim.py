"""The layer that writes a start into the environment, beneath the wrappers that transform observations.

Frame stacks, normalisers and delays then see a restart as they see any reset.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any
from uuid import uuid4

import gymnasium as gym

from sb3_vr.common.wrappers import layers_of
from sb3_vr.restarts.differences import differences, listed
from sb3_vr.restarts.origins import Origin, global_states, go_to, origin_now
from sb3_vr.restarts.starts import compact_features
from sb3_vr.restarts.state_access import StateAccess, find_access
from sb3_vr.restarts.visitation import Visit

# Restarts are checked against the observation of every early visit, and of a few later ones.
ALL_CHECKED, THEN_ONE_IN, NOISE_TRIES = 2048, 64, 8
# Reading the global generators is slow, so it stops unless one of the first resets draws from them.
RESETS_WATCHED = 5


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
        self._features: Any = None
        self._origin: dict | None = None
        self._lineage: int | None = None
        self._captures = 0
        # The generators as the whole stack's reset began, and as they are to be when it has ended.
        self._began: Origin | None = None
        self._resume: Origin | None = None
        self._put_off: Visit | None = None
        self._second_pass = self._drawn_before = False
        self._repeatable = True
        self._resets_watched, self._uses_globals = 0, False

    @classmethod
    def insert(cls, env: gym.Env) -> tuple[gym.Env, RestartShim]:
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

    def features(self) -> Any:
        """Of the present state, in full."""
        if self._features is None and self._observation is not None:
            self._features = self.access.features(self._observation)
        return self._features

    def capture(self) -> Visit | None:
        """The present state."""
        captured = None if self._observation is None else self.access.capture(self._observation)
        self._features = captured and captured[0]
        if captured is None or not (self._repeatable or self.access.takes_new_goal):
            return None
        self._captures += 1
        checked = self.access.observes_anew and (self._captures <= ALL_CHECKED or self._captures % THEN_ONE_IN == 0)
        seen = deepcopy(self._observation) if checked and self._repeatable else None
        return Visit(compact_features(captured[0]), captured[1], self._origin, self._lineage, seen)

    def step(self, action: Any) -> tuple:  # type: ignore[override]
        result = self.access.step(action)
        self._observation, self._features = result[0], None
        return result

    def reset_stack(self, stack: gym.Env, seed: int | None, options: dict | None) -> tuple[Any, dict]:
        """Reset ``stack``, which holds this shim. Its wrappers draw the same numbers as in the visited episode."""
        watching = self._resets_watched < RESETS_WATCHED
        self._began = began = origin_now(self.env, watching or self._uses_globals)
        try:
            result = stack.reset(seed=seed, options=options)
            if self._put_off is not None and self._put_off.origin is not None:
                self._second_pass, self._resume = True, origin_now(self.env, "globals" in self._put_off.origin)
                go_to(self.env, self._put_off.origin)
                result = stack.reset()
        finally:
            if self._resume is not None:
                go_to(self.env, self._resume)
            self._began = self._resume = self._put_off = self.choose_starts = None
            self._second_pass = False
        if watching and began is not None and not self.restarted:
            self._resets_watched += 1
            self._uses_globals |= began["globals"] != global_states()
            if self._origin is not None and not self._uses_globals:
                self._origin.pop("globals", None)
        return result

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        choose, self.choose_starts = self.choose_starts, None
        began = self._began or origin_now(self.env, False)
        self._drawn_before = began is not None and origin_now(self.env, "globals" in began) != began
        offers = [self._put_off] if self._second_pass and self._put_off else choose() if choose else ()
        result = next(filter(None, map(self._restart, offers)), None)
        self.restarted = result is not None
        if result is None:
            self._origin, self._lineage = began, uuid4().int
            if seed is not None and began is not None:
                self._origin = began | (origin_now(self.env, False, seed) or {})
            result = self.access.reset(seed=seed, options=options)
        # No reset can repeat one with options, or what a wrapper drew before the seed was set.
        self._repeatable = not (options or (seed is not None and self._drawn_before))
        self._observation, self._features = result[0], None
        return result

    def _restart(self, start: Visit) -> tuple[Any, dict] | None:
        self._lineage = start.lineage
        new_goal = start.origin is None or (self.new_goals and self.access.takes_new_goal)
        if start.origin is None or new_goal:
            self._origin = self._began
        elif self._drawn_before and not self._second_pass:
            self._put_off = start  # a wrapper has drawn already, so the whole stack must be reset again
            return self.access.reset()
        else:
            self._origin = start.origin
            if not self._second_pass:
                self._resume = self._resume or origin_now(self.env, "globals" in start.origin)
                go_to(self.env, start.origin)
        _, info = self.access.reset()
        restored = self.access.restore(start.state, new_goal)
        if restored and start.seen is not None and not new_goal:
            self._check(start, restored[0])
        return restored and (restored[0], {**info, **restored[1]})

    def _check(self, start: Visit, observation: Any) -> None:
        wrong = differences(start.seen, observation, "observation")
        if wrong:
            first = deepcopy(observation)
            for _ in range(NOISE_TRIES):  # what differs from one restart to the next is the sensor's noise
                again = self.access.restore(start.state, False)
                noisy = differences(first, again and again[0], "observation")
                wrong = {key: text for key, text in wrong.items() if key not in noisy}
        if wrong:
            raise RuntimeError(
                f"A restart of {type(self.env).__name__} did not land on the state that was visited: {listed(wrong)}. "
                "Have get_restart_state() and set_restart_state() carry all that this depends on, or remove them, so "
                "that the whole state is copied."
            )

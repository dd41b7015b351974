"""State access for an env that we know nothing about: copy its attributes, or else replay its actions."""

import io
import math
import pickle
import random
import zlib
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_vr.common.masks import random_action
from sb3_vr.restarts.differences import differences, listed
from sb3_vr.restarts.origins import go_to, origin_now
from sb3_vr.restarts.state_access.base import Restored, StateAccess

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_NEVER_STATE = ("_np_random_seed", "spec", "metadata", "render_mode", "viewer", "window", "screen", "clock")
_PLAIN = (int, float, bool, str, bytes, type(None))
# A larger attribute, such as a table of prices, is copied only once a step has been seen to change it.
_LARGE = 2**15
_TRIAL_STEPS = 8


class Pickled(bytes):
    """Objects of the env's own classes, as they pass through memory and pipes. No file takes them."""


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    return type(value) in _PLAIN or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU")


class Copied(StateAccess):
    """The env's attributes. Its generators run on, so restarts do not repeat, and a reset brings back its constants."""

    takes_new_goal, observes_anew, is_dear = False, False, True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._large: set[str] = set()  # of those that no step has changed yet
        self._sized: set[str] = set()
        self._steps = 0
        #: Attributes that count the episode's steps, and have no bearing on observations or rewards.
        self.clocks: list[str] = []
        #: Whether they have been seen to end episodes. Like any time limit, they then start from zero at a restart.
        self.clocks_end_episodes = False
        self._last_ending: list[Any] | None = None

    def _shared(self) -> dict[str, Any]:
        """What a copy refers to and does not hold."""
        kinds = (gym.Space, *_GENERATORS)
        return {"": self.env} | {
            name: value
            for name, value in vars(self.env).items()
            if name in _NEVER_STATE or name in self._large or isinstance(value, kinds) or callable(value)
        }

    def _dumps(self, value: Any, shared: dict[str, Any]) -> Pickled:
        names = {id(each): name for name, each in shared.items() if not isinstance(each, _PLAIN)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, each: Any) -> str | None:
                return names.get(id(each))

        Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
        return Pickled(file.getvalue())

    def _checksum(self, name: str) -> tuple[int, int]:
        shared = {key: value for key, value in self._shared().items() if key != name}
        data = self._dumps(getattr(self.env, name), shared)
        return len(data), zlib.crc32(data)

    def reset(self, **arguments: Any) -> Restored:
        result = super().reset(**arguments)
        for name in vars(self.env).keys() - self._sized - self._shared().keys():
            self._sized.add(name)
            if self._checksum(name)[0] > _LARGE:
                self._large.add(name)
        return result

    def step(self, action: Any) -> tuple:
        self._steps += 1
        # The looks grow rarer, as each costs a copy.
        looks = self._steps <= 4 * _TRIAL_STEPS or math.isqrt(self._steps) ** 2 == self._steps
        before = {name: self._checksum(name) for name in self._large} if looks else {}
        result = super().step(action)
        for name, checksum in before.items():
            if self._checksum(name) != checksum:
                self._large.remove(name)
        if self.clocks and (result[2] or result[3]):
            ending = [getattr(self.env, name) for name in self.clocks]
            self.clocks_end_episodes |= bool(result[3]) or ending == self._last_ending
            self._last_ending = ending
        return result

    def capture(self, observation: Any) -> tuple[Any, Any]:
        shared = self._shared()
        state = {name: value for name, value in vars(self.env).items() if name not in shared}, observation
        return self.features(observation), deepcopy(state) if _is_plain(state) else self._dumps(state, shared)

    def restore(self, state: Any, new_goal: bool) -> Restored:
        if isinstance(state, Pickled):
            shared = vars(self.env) | {"": self.env}

            class Unpickler(pickle.Unpickler):
                def persistent_load(self, name: str) -> Any:
                    return shared[name]

            attributes, observation = Unpickler(io.BytesIO(state)).load()
        else:
            attributes, observation = deepcopy(state)
        at_zero = {name: getattr(self.env, name) for name in self.clocks if self.clocks_end_episodes}
        vars(self.env).update(attributes | at_zero)
        return observation, {}


class Replayed(StateAccess):
    """A state is the actions that led to it, played again after the same reset."""

    takes_new_goal, observes_anew, is_dear = False, False, True
    # Restarts of restarts lengthen the replay without end.
    LONGEST_REPLAY = 2_000

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._actions: list[Any] = []
        # The generator before each step at which something else, such as a wrapper, had moved it.
        self._jumps: dict[int, dict] = {}
        self._left_at = None

    def reset(self, **arguments: Any) -> Restored:
        self._actions, self._jumps, self._left_at = [], {}, None
        return super().reset(**arguments)

    def step(self, action: Any) -> tuple:
        generator = self.env.np_random.bit_generator
        if generator.state != self._left_at:
            self._jumps[len(self._actions)] = generator.state
        self._actions.append(np.array(action))
        result = super().step(action)
        self._left_at = generator.state
        return result

    def capture(self, observation: Any) -> tuple[Any, Any] | None:
        if len(self._actions) > self.LONGEST_REPLAY:
            return None
        return self.features(observation), (np.array(self._actions), dict(self._jumps), deepcopy(observation))

    def restore(self, state: Any, new_goal: bool) -> Restored | None:
        actions, jumps, seen = state
        generator = self.env.np_random.bit_generator
        live, observation = generator.state, deepcopy(seen)
        for index, action in enumerate(actions):
            if index in jumps:
                generator.state = jumps[index]
            observation, *_ = self.step(action)
        generator.state = live
        self.replayed_steps += len(actions)
        # States saved under other physics, such as another gravity, replay to somewhere else.
        return None if differences(seen, observation, "") else (observation, {})


def _play(access: StateAccess, seed: int, count: int = _TRIAL_STEPS) -> list[dict[str, Any]]:
    """Random actions, which the seed repeats."""
    steps: list[dict[str, Any]] = []
    space = deepcopy(access.env.action_space)
    space.seed(seed)
    for _ in range(count):
        observation, reward, terminated, truncated, _ = access.step(random_action(access.env, space))
        steps.append({"observation": deepcopy(observation), "reward": float(reward), "ended": terminated or truncated})
        if steps[-1]["ended"]:
            break
    return steps


def find_clocks(access: Copied) -> None:
    """Without this, restarts of restarts would run into the env's own time limit, and go no further."""
    access.reset()
    before = dict(vars(access.env))
    steps = len(_play(access, seed=3))
    whole = {name: value for name, value in vars(access.env).items() if type(value) is type(before.get(name)) is int}
    found = []
    for name in (name for name, value in whole.items() if abs(value - before[name]) == steps > 2):
        access.clocks, access.clocks_end_episodes = [name], True
        found += [name] * (failure_of(access, ("observation", "reward")) is None)
    access.clocks, access.clocks_end_episodes = found, False


def failure_of(access: StateAccess, compared: tuple[str, ...] = ("observation", "reward", "ended")) -> str | None:
    """Restore a state after another episode, and say how its future differs from the one that it had, if it does."""
    env = access.env
    for lead in (_TRIAL_STEPS, 2, 0):
        origin = origin_now(env, True)
        observation = access.reset()[0]
        steps = _play(access, 0, lead)
        if not (steps and steps[-1]["ended"]):
            break
    seen = steps[-1]["observation"] if steps else deepcopy(observation)
    captured = access.capture(seen)
    noise = origin_now(env, True)
    own = {name: deepcopy(value) for name, value in vars(env).items() if isinstance(value, _GENERATORS)}
    expected = _play(access, seed=1)
    access.reset()
    _play(access, seed=2)
    if origin is None or noise is None or captured is None:
        return "np_random is no NumPy Generator"
    go_to(env, origin)
    access.reset()
    if (restored := access.restore(captured[1], False)) is None:
        return "the same actions after the same reset led to another observation"
    if access.observes_anew and (wrong := differences(seen, restored[0], "observation")):
        return listed(wrong)
    vars(env).update({name: value for name, value in own.items() if getattr(env, name) is not env.np_random})
    go_to(env, noise)
    found = _play(access, seed=1)
    for number, (old, new) in enumerate(zip(expected, found, strict=False), 1):
        if wrong := {k: v for name in compared for k, v in differences(old[name], new[name], name).items()}:
            return f"{number} steps after a restart, {listed(wrong)}"
    return None

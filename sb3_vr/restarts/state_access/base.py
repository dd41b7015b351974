"""What VisitedStateReset needs from an environment, and the two methods by which any environment can give it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_vr.restarts.starts import MAX_FEATURES

Box = tuple[np.ndarray, np.ndarray]
Restored = tuple[Any, dict[str, Any]]


def checked_box(name: str, value: Any) -> Box:
    """``value`` as a pair of finite vectors, low and high."""
    try:
        low, high = np.array(value, dtype=np.float64)
        valid = low.ndim == 1 and np.isfinite([low, high]).all() and (low <= high).all()
    except TypeError, ValueError:
        valid = False
    if not valid:
        raise ValueError(f"{name}={value!r} is not valid: give (low, high), two equally long lists of finite numbers.")
    return low, high


def _numbers_in(space: spaces.Space, value: Any) -> Iterator[np.ndarray]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _numbers_in(part, value[key])
    elif isinstance(space, spaces.Tuple):
        for part, item in zip(space, value, strict=True):
            yield from _numbers_in(part, item)
    elif isinstance(space, spaces.Box):
        yield np.ravel(value)
    elif space.shape is not None:
        yield np.asarray(spaces.flatten(space, value))


def flat_observation(env: Any, observation: Any) -> np.ndarray:
    """Its parts of fixed size, in one new vector. Text, such as MiniGrid's mission, is left out."""
    parts = list(_numbers_in(env.observation_space, observation))
    if not parts:
        raise TypeError("These observations vary in size, so give the env a get_restart_state() that returns an array.")
    return np.concatenate(parts)


class StateAccess(ABC):
    """Reads and writes the state of one environment.

    Copying a simulator builds a new one, so subclasses reach its parts through ``env`` each time.
    """

    #: The box of feature vectors that ``from_vector`` takes; None if only visited states can be restored.
    bounds: Box | None = None
    #: Whether a draw from the mixture may go to ``from_vector``, instead of to the nearest visited state.
    continuous = False
    #: Whether a visited state can be restored after a reset that drew another goal.
    takes_new_goal = True
    #: Whether ``restore`` asks the env for its observation, which can then be held against the one that was seen.
    observes_anew = True
    #: Whether ``capture`` costs much more than ``features``.
    is_dear = False
    #: The mixture's pool takes one state in this many, where those in a row are much alike.
    stride = 1
    labels: Sequence[str] = ()
    #: Simulator steps that restarts have taken, beyond those of the learner.
    replayed_steps = 0

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def capture(self, observation: Any) -> tuple[Any, Any] | None:
        """The present state as (features, state), sharing no memory with the environment; None to pass it over."""

    @abstractmethod
    def restore(self, state: Any, new_goal: bool) -> Restored | None:
        """Write ``state`` just after a reset. Return the observation and changes to the info, or None if terminal."""

    def features(self, observation: Any) -> Any:
        """Those that ``capture`` gives."""
        return flat_observation(self.env, observation)

    def context(self) -> Hashable:
        """What sets this episode's task apart, such as its goal or layout, and is not among the features."""
        return None

    def is_valid(self, vector: np.ndarray) -> bool:
        """Whether a vector within ``bounds`` is possible and not terminal."""
        return True

    def folded(self, vector: np.ndarray) -> np.ndarray:
        """A draw mirrored at the bounds. Dropping those outside would thin out the states along the edges."""
        assert self.bounds is not None
        return 2 * np.clip(vector, *self.bounds) - vector

    def from_vector(self, vector: np.ndarray) -> Any:
        """The state with these features, or None if an episode cannot start there."""
        if self.bounds is None or not ((self.bounds[0] <= vector) & (vector <= self.bounds[1])).all():
            return None
        return vector if self.is_valid(vector) else None

    def reset(self, **arguments: Any) -> Restored:
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple:
        return self.env.step(action)


class OwnMethods(StateAccess):
    """An environment or wrapper with ``get_restart_state`` and ``set_restart_state``."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.labels = getattr(env, "restart_labels", ())
        if getattr(env, "restart_bounds", None) is not None:
            self.bounds = checked_box("restart_bounds", env.restart_bounds)
            self.continuous = len(self.bounds[0]) <= MAX_FEATURES
        self._vector_shape: tuple[int, ...] | None = None

    def capture(self, observation: Any) -> tuple[Any, Any]:
        state = self.env.get_restart_state()
        if self.bounds is not None:
            if np.shape(state) != self.bounds[0].shape:
                raise ValueError(
                    f"restart_bounds has {len(self.bounds[0])} columns, but get_restart_state() gave {state!r}. "
                    "Give one bound for each number in the state, or remove restart_bounds."
                )
            state = deepcopy(state)
            return state, state
        # An array whose length changes is no vector to fit on: such visits would not stack.
        if isinstance(state, np.ndarray) and state.dtype.kind in "biuf":
            if self._vector_shape is None:
                self._vector_shape = state.shape
            if state.shape != self._vector_shape:
                raise ValueError(
                    f"get_restart_state() gave an array of shape {self._vector_shape} and then one of {state.shape}. "
                    "Return a state whose size varies inside a tuple or dict."
                )
            state = state.copy()
            return state, state
        return self.features(observation), deepcopy(state)

    def restore(self, state: Any, new_goal: bool) -> Restored | None:
        if new_goal and not self.is_valid(state):
            return None
        observation = self.env.set_restart_state(deepcopy(state))
        if observation is None:
            raise TypeError(f"{type(self.env).__name__}.set_restart_state() must return the new observation.")
        return observation, {}

    def is_valid(self, vector: np.ndarray) -> bool:
        return not hasattr(self.env, "is_valid_restart_state") or bool(self.env.is_valid_restart_state(vector))

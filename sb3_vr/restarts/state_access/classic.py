"""State access for gymnasium's classic control and toy text tasks."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from sb3_vr.hosts import simulators
from sb3_vr.restarts.state_access.base import Restored, StateAccess


class ClassicControl(StateAccess):
    """A task whose whole state is the vector ``env.state``."""

    angles: tuple[int, ...] = ()

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.bounds = np.array(self._low()), np.array(self._high())
        # A subclass may end episodes elsewhere, so it starts only from states that it has been in.
        self.continuous = type(env).__module__.startswith("gymnasium.")

    @abstractmethod
    def _high(self) -> list[float]: ...

    def _low(self) -> list[float]:
        return [-limit for limit in self._high()]

    def _observe(self) -> np.ndarray:
        return np.array(self.env.state, dtype=np.float32)

    def _wrapped(self, vector: Any) -> np.ndarray:
        vector = np.array(vector, dtype=np.float64)
        for column in self.angles:
            vector[column] = (vector[column] + math.pi) % math.tau - math.pi
        return vector

    def capture(self, observation: Any) -> tuple[Any, Any]:
        state = np.array(self.env.state)
        return self._wrapped(state) if self.angles else state, state

    def restore(self, state: Any, new_goal: bool) -> Restored:
        self.env.state = state.copy()
        return self._observe(), {}

    def folded(self, vector: np.ndarray) -> np.ndarray:
        return super().folded(self._wrapped(vector))


class CartPole(ClassicControl):
    labels = ("cart position", "cart velocity", "pole angle", "pole velocity")

    def _high(self) -> list[float]:
        # The task puts no limit on speeds; a pole that is still up is seldom faster than this.
        return [self.env.x_threshold, 3.0, self.env.theta_threshold_radians, 3.5]


class Pendulum(ClassicControl):
    labels = ("angle", "angular velocity")
    angles = (0,)

    def _high(self) -> list[float]:
        return [math.pi, self.env.max_speed]

    def _observe(self) -> np.ndarray:
        return simulators.observation(self.env)


class Acrobot(ClassicControl):
    labels = ("upper angle", "lower angle", "upper velocity", "lower velocity")
    angles = (0, 1)

    def _high(self) -> list[float]:
        return [math.pi, math.pi, self.env.MAX_VEL_1, self.env.MAX_VEL_2]

    def _observe(self) -> np.ndarray:
        return simulators.acrobot_observation(self.env)

    def is_valid(self, vector: np.ndarray) -> bool:
        return -math.cos(vector[0]) - math.cos(vector[0] + vector[1]) <= 1.0


class MountainCar(ClassicControl):
    labels = ("position", "velocity")

    def _low(self) -> list[float]:
        return [self.env.min_position, -self.env.max_speed]

    def _high(self) -> list[float]:
        return [self.env.max_position, self.env.max_speed]

    def is_valid(self, vector: np.ndarray) -> bool:
        return bool(vector[0] < self.env.goal_position or vector[1] < self.env.goal_velocity)


class Grid(StateAccess):
    """A toy text task whose state ``env.s`` numbers the cells of a table."""

    labels: tuple[str, ...] = ("row", "column")

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.shape = self._shape()
        self.bounds = np.full(len(self.shape), -0.499), np.array(self.shape) - 0.501

    @abstractmethod
    def _shape(self) -> tuple[int, ...]: ...

    def capture(self, observation: Any) -> tuple[Any, Any]:
        return np.unravel_index(self.env.s, self.shape), {"s": int(self.env.s)}

    def restore(self, state: Any, new_goal: bool) -> Restored:
        vars(self.env).update(state)
        return self.env.s, {}

    def from_vector(self, vector: np.ndarray) -> Any:
        cell = super().from_vector(np.rint(vector).astype(int))
        return None if cell is None else {"s": int(np.ravel_multi_index(tuple(cell), self.shape))}


class FrozenLake(Grid):
    def _shape(self) -> tuple[int, ...]:
        return self.env.desc.shape

    def is_valid(self, vector: np.ndarray) -> bool:
        return self.env.desc[tuple(vector)] not in (b"H", b"G")


class CliffWalking(Grid):
    def _shape(self) -> tuple[int, ...]:
        return self.env.shape

    def is_valid(self, vector: np.ndarray) -> bool:
        return not simulators.is_cliff(self.env, tuple(vector)) and not (vector + 1 == self.shape).all()


class Taxi(Grid):
    labels = ("row", "column", "passenger", "destination")

    def _shape(self) -> tuple[int, ...]:
        return 5, 5, 5, 4

    def is_valid(self, vector: np.ndarray) -> bool:
        return bool(vector[2] != vector[3])

    def capture(self, observation: Any) -> tuple[Any, Any]:
        features, state = super().capture(observation)
        return features, {**state, "fickle_step": bool(self.env.fickle_step)}

    def restore(self, state: Any, new_goal: bool) -> Restored:
        observation, _ = super().restore(state, new_goal)
        return observation, {"action_mask": self.env.action_mask(observation)}


class Blackjack(StateAccess):
    labels = ("player's sum", "dealer's card", "usable ace")
    # The card that is pictured for the dealer comes from the reset.
    takes_new_goal = False

    def capture(self, observation: Any) -> tuple[Any, Any]:
        return observation, (list(self.env.player), list(self.env.dealer))

    def restore(self, state: Any, new_goal: bool) -> Restored:
        self.env.player, self.env.dealer = map(list, state)
        return simulators.observation(self.env), {}

"""Small tasks of the kinds that users write, for the studies: raw units, luck, late rewards and illegal actions."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict]


class _Task(gym.Env):
    """It counts steps in ``t``. A subclass gives ``begin``, ``advance`` and ``values``."""

    t = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return np.array(self.values(), np.float32), {}

    def step(self, action: Any) -> Step:
        self.t += 1
        reward, terminated = self.advance(action)
        return np.array(self.values(), np.float32), float(reward), terminated, False, {}


class Battery(_Task):
    """Trade power for two days, beside a steady load. The price level is drawn, and decides most of the return."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (4,)), spaces.Box(-1, 1, (1,))

    def begin(self) -> None:
        self.stored, self.level = 0.0, self.np_random.uniform(40, 120)
        self._quote()

    def _quote(self) -> None:
        self.price = self.np_random.normal(self.level - 25 * np.sin(np.pi * self.t / 12), 8)

    def values(self) -> list[float]:
        return [self.stored, self.price, self.t % 24, self.level]

    def advance(self, action: np.ndarray) -> tuple[float, bool]:
        traded = min(max(self.stored + 25 * float(action[0]), 0), 100) - self.stored
        cost = (traded + 10) * self.price / 1000 + abs(traded) / 500
        self.stored += traded
        self._quote()
        return -cost, self.t == 48


class Scheduler(_Task):
    """Run 8 jobs in turn, and pay their weighted finishing times at the end. A done job stands for the first open one.

    Running them by falling weight over duration is optimal, and scores -7.59 on average.
    """

    observation_space, action_space = spaces.Box(0, 1, (24,)), spaces.Discrete(8)

    def begin(self) -> None:
        self.jobs, self.order = np.vstack([self.np_random.uniform(0.1, 1, (2, 8)), np.ones(8)]), []

    def action_masks(self) -> np.ndarray:
        return self.jobs[2] == 1

    def values(self) -> np.ndarray:
        return (self.jobs * self.jobs[2]).ravel()

    def advance(self, action: int) -> tuple[float, bool]:
        self.order.append(int(action if self.jobs[2, action] else self.jobs[2].argmax()))
        self.jobs[2, self.order[-1]] = 0
        durations, weights, _ = self.jobs[:, self.order]
        return (-weights @ durations.cumsum(), True) if self.t == 8 else (0.0, False)


def best_job(observation: np.ndarray) -> int:
    durations, weights, _ = observation.reshape(3, 8)
    return int(np.argmax(weights / np.maximum(durations, 1e-9)))


class LastAction(_Task):
    """Of 20 actions only the last counts, by its distance from a drawn goal."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))

    def begin(self) -> None:
        self.goal = self.np_random.uniform(-1, 1)

    def values(self) -> list[float]:
        return [self.goal, self.t / 20]

    def advance(self, action: np.ndarray) -> tuple[float, bool]:
        return (-abs(action[0] - self.goal), True) if self.t == 20 else (0.0, False)


class _Billed(_Task):
    """A fee comes at each step. Earnings come every ``period`` steps, or with ``late=False`` at once."""

    period: int

    def __init__(self, late: bool = True) -> None:
        self.late, self.earned = late, 0.0

    def bill(self, earned: float, fee: float) -> tuple[float, bool]:
        self.earned = earned + self.earned * ((self.t - 1) % self.period != 0)
        return (self.earned * (self.t % self.period == 0) if self.late else earned) - fee, False


class Beacon(_Billed):
    """Steer a point in a square. It earns by a narrow Gaussian bump around a drawn beacon, and is paid at the end."""

    observation_space, action_space = spaces.Box(-1, 1, (4,)), spaces.Box(-1, 1, (2,))
    period = 100

    def begin(self) -> None:
        self.place, self.beacon = self.np_random.uniform(-0.8, 0.8, (2, 2))

    def values(self) -> list[float]:
        return [*self.place, *self.beacon]

    def advance(self, action: np.ndarray) -> tuple[float, bool]:
        self.place = np.clip(self.place + 0.1 * action, -1, 1)
        return self.bill(np.exp(-np.sum((self.place - self.beacon) ** 2) / 0.18), 0.01)


class Thermostat(_Billed):
    """Heat or cool a room. Each hour within 1.5 degrees of a drawn wish earns 1, paid daily. Power is paid at once."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(3)
    period = 24

    def begin(self) -> None:
        self.inside, self.wish, self.outside = self.np_random.uniform([12, 16, 5], [28, 24, 30])

    def values(self) -> list[float]:
        return [self.inside, self.wish, self.outside]

    def advance(self, action: int) -> tuple[float, bool]:
        power = int(action) - 1
        self.inside += 0.05 * (self.outside - self.inside) + 1.5 * power + self.np_random.normal(0, 0.2)
        return self.bill(abs(self.inside - self.wish) < 1.5, 0.1 * abs(power))


for task, limit in ((Battery, None), (Scheduler, None), (LastAction, None), (Beacon, 100), (Thermostat, 96)):
    gym.register(f"{task.__name__}-v0", task, max_episode_steps=limit)

"""The steps of an episode, as arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Trajectory:
    """``n`` steps in a row of one episode, or a stitched path."""

    states: np.ndarray  # (n + 1, state size), not normalised
    actions: np.ndarray  # (n, action size)
    rewards: np.ndarray  # (n,)
    first: bool = True  # it begins its episode
    terminated: bool = False
    truncated: bool = False
    restarted: bool = False  # its episode did not begin at a true start
    stitched: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def total(self) -> float:
        return float(self.rewards.sum(dtype=np.float64))

    def part(self, start: int, stop: int) -> Trajectory:
        """A copy of those steps, so that a kept part does not keep the whole alive."""
        last = stop >= len(self)
        return replace(
            self,
            states=self.states[start : stop + 1].copy(),
            actions=self.actions[start:stop].copy(),
            rewards=self.rewards[start:stop].copy(),
            first=self.first and start == 0,
            terminated=self.terminated and last,
            truncated=self.truncated and last,
        )

    def then(self, later: Trajectory) -> Trajectory:
        return replace(
            later,
            states=np.concatenate([self.states[:-1], later.states]),
            actions=np.concatenate([self.actions, later.actions]),
            rewards=np.concatenate([self.rewards, later.rewards]),
            first=self.first,
        )


def require_finite(trajectories: Iterable[Trajectory]) -> None:
    if not all(np.isfinite(each.states).all() and np.isfinite(each.rewards).all() for each in trajectories):
        raise ValueError(
            "An observation or reward is not finite (NaN or infinity), so these steps were not used. "
            "VecCheckNan finds the step."
        )

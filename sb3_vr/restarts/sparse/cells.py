"""Which states count as the same place."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sb3_vr.restarts.starts import MAX_FEATURES, SKETCH_SIZE

# A cell is this many usual steps across. At a fixed share of each value's spread, odd speeds would pass for new places.
WIDEST, NARROWEST = 60.0, 2.0
# With fewer distinct states than this share, they recur exactly, and each is a cell of its own.
_RECURRING_BELOW = 0.5


@cache
def _projection(size: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(0)  # its stream is frozen, so saved cells keep their meaning
    return rng.permutation(size) % SKETCH_SIZE, rng.uniform(0.5, 1.5, size) * rng.choice([-1, 1], size)


def as_state(features: Any) -> np.ndarray:
    """Flat floats. Long ones shrink to a sketch, in which no two one-hot states fall together."""
    flat = np.array(features, np.float64).ravel()
    if flat.size <= MAX_FEATURES:
        return flat
    buckets, weights = _projection(flat.size)
    return np.bincount(buckets, flat * weights, SKETCH_SIZE)


class Cells(NamedTuple):
    centre: np.ndarray
    step: np.ndarray  # each value's mean change in one step; 0 where it is told apart exactly
    across: float = WIDEST

    @classmethod
    def fit(cls, episodes: Sequence[np.ndarray]) -> Cells:
        """:param episodes: each one's states, (n, size)"""
        states = np.concatenate(episodes)
        changes = np.concatenate([np.abs(np.diff(each, axis=0)) for each in episodes] + [0 * states[:1]])
        if len(np.unique(states, axis=0)) < _RECURRING_BELOW * len(states):
            return cls(np.zeros(states.shape[1]), np.zeros(states.shape[1]))
        is_whole = (states == states.round()).all()
        return cls(np.median(states, axis=0), changes.mean(axis=0) * (not is_whole))

    @property
    def exact(self) -> bool:
        return not np.count_nonzero(self.step)  # asked at each step, and quicker than ``any``

    def finer(self) -> Cells | None:
        return None if self.exact or self.across / 2 < NARROWEST else self._replace(across=self.across / 2)

    def keys(self, states: np.ndarray, contexts: Sequence[Hashable]) -> list[tuple[Hashable, bytes]]:
        """A cell's name for each state. The usual state lies in the middle of its cell."""
        binned = self.step > 0
        places = np.where(
            binned, np.rint((states - self.centre) / np.where(binned, self.across * self.step, 1)), states
        )
        rows = (places + 0.0).astype(np.float32)  # the sum turns -0.0 into 0.0
        return list(zip(contexts, map(np.ndarray.tobytes, rows), strict=True))

    @staticmethod
    def places(keys: Iterable[Any]) -> np.ndarray:
        """Where those cells lie, (n, size), counted in cells."""
        rows = [row for _, row in keys]
        return np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), -1)

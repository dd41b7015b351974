"""The store of recent trajectories, and the priority buffer of the best."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from sb3_vr.common.trajectory import Trajectory

_FLAGS = ("first", "terminated", "truncated", "restarted", "stitched")


def pack(trajectories: Sequence[Trajectory]) -> dict[str, np.ndarray]:
    """A few plain arrays, for saving."""
    if not trajectories:
        return {}
    arrays = {
        name: np.concatenate([getattr(t, name) for t in trajectories]) for name in ("states", "actions", "rewards")
    }
    flags = [[getattr(t, name) for name in _FLAGS] for t in trajectories]
    return arrays | {"lengths": np.array([len(t) for t in trajectories]), "flags": np.array(flags, bool)}


def unpack(arrays: dict[str, np.ndarray]) -> list[Trajectory]:
    if not arrays:
        return []
    ends = np.cumsum(arrays["lengths"])[:-1]
    states = np.split(arrays["states"], ends + np.arange(1, len(ends) + 1))
    parts = zip(states, np.split(arrays["actions"], ends), np.split(arrays["rewards"], ends), strict=True)
    return [
        Trajectory(s.copy(), a.copy(), r.copy(), *flags)
        for (s, a, r), flags in zip(parts, arrays["flags"].tolist(), strict=True)
    ]


class TransitionStore:
    """The last ``capacity`` transitions, as the trajectories that they came in."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.trajectories: deque[Trajectory] = deque()
        self.size = 0

    def add(self, trajectory: Trajectory) -> None:
        self.trajectories.append(trajectory)
        self.size += len(trajectory)
        while self.size > self.capacity:
            oldest = self.trajectories.popleft()
            dropped = min(self.size - self.capacity, len(oldest))
            if dropped < len(oldest):
                self.trajectories.appendleft(oldest.part(dropped, len(oldest)))
            self.size -= dropped


class PriorityBuffer:
    """The ``capacity`` trajectories with the highest scores, best first, of which ``max_stitched`` may be stitched."""

    def __init__(self, capacity: int, max_stitched: int | None = None) -> None:
        self.capacity, self.max_stitched = capacity, max_stitched
        self.trajectories: list[Trajectory] = []

    def offer(
        self,
        candidates: Iterable[Trajectory],
        prefer_short: bool = False,
        scores: Callable[[list[Trajectory]], Iterable[float]] | None = None,
    ) -> None:
        """Among equal scores the shorter wins, if ``prefer_short``; then the real one; then the newer.

        :param scores: by default, the returns
        """
        pool = [*candidates, *self.trajectories]
        score = dict(zip(pool, scores(pool) if scores and pool else [t.total for t in pool], strict=True))
        pool.sort(key=lambda t: (-score[t], len(t) * prefer_short, t.stitched))
        admitted = [t for t in pool if t.stitched][: self.max_stitched]
        self.trajectories = [t for t in pool if not t.stitched or t in admitted][: self.capacity]

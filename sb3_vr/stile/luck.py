"""Keep imitation from taking a cheap day, an easy instance or a run of luck for good play."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from sb3_vr.common.moments import Moments
from sb3_vr.common.ridge import ridge
from sb3_vr.common.trajectory import Trajectory
from sb3_vr.stile import thresholds


class StartValue:
    """A ridge regression of recent returns on their first states and those states' squares."""

    def __init__(self) -> None:
        self.recent: deque[np.ndarray] = deque(maxlen=thresholds.RECENT_STARTS)  # a return, and then its first state
        self._weights: np.ndarray | None = None
        self._unfitted = 0

    def _terms(self, starts: np.ndarray) -> np.ndarray:
        z = self._starts.standardise(starts).astype(np.float64)
        return np.hstack([z, (z * z - self._varies) / 2])

    def add(self, episodes: Sequence[Trajectory]) -> None:
        self.recent.extend(np.hstack([t.total, t.states[0]], dtype=np.float64) for t in episodes)
        self._unfitted += len(episodes)
        if self._unfitted >= thresholds.NEW_STARTS:
            self.fit()

    def fit(self) -> None:
        self._unfitted, self._weights = 0, None
        if len(self.recent) < thresholds.NEW_STARTS:
            return
        table = np.array(self.recent)
        returns, starts = table[:, 0], table[:, 1:]
        self._starts, self._varies = Moments(starts.shape[1]), np.ptp(starts, axis=0) > 0
        self._starts.update(starts)
        weights, error = ridge(self._terms(starts), returns - returns.mean())
        if error < thresholds.LUCK_LEAVES * returns.var():
            self._weights = weights

    def merits(self, episodes: Sequence[Trajectory]) -> np.ndarray:
        """The returns that they would have had from an average start."""
        returns = np.array([t.total for t in episodes])
        if self._weights is None:
            return returns
        return returns - self._terms(np.array([t.states[0] for t in episodes])) @ self._weights


class Agreement:
    """The correlation between what episodes earn of the imitation reward and their merits.

    It is taken within groups of episodes that end close together, since both drift as the agent learns.
    """

    def __init__(self) -> None:
        self.products = np.zeros((2, 2))
        self._group: list[tuple[float, float]] = []

    def add(self, imitation_returns: np.ndarray, merits: np.ndarray) -> None:
        self._group += zip(imitation_returns.tolist(), merits.tolist(), strict=True)
        if len(self._group) >= thresholds.AGREEMENT_GROUP:
            pairs, self._group = np.array(self._group), []
            if np.ptp(pairs, axis=0).all():
                self.products += thresholds.AGREEMENT_STEP * (np.corrcoef(pairs.T) - self.products)

    @property
    def correlation(self) -> float:
        return float(self.products[0, 1] / self.products[0, 0]) if self.products[0, 0] else 0.0

"""Tell a late payment from the rewards that come at each step."""

import numpy as np

_RECENT_REWARDS = 4096
# A payment lies this many deviations from the usual reward. The noise of a dense reward hardly ever does.
_DEVIATIONS = 5
# It also reaches this share of the large payments' size, so that a fee now and then does not cut their spans.
_LEAST_SHARE = 0.05
# Steps over which that size forgets earlier payments.
_MEMORY = 20_000
# A reward counts as late if payments after a wait hold this share of its variation. The peaks of a dense reward come in
# runs, and hold far less.
_LATE_SHARE = 1 / 3
_DEVIATIONS_PER_MEDIAN_DISTANCE = 1.4826  # in a normal distribution


class Payments:
    """``table`` holds the usual reward and its deviation, and then running sums: of the squares and fourth powers of
    all distances from it, and of the squares of the payments that came after a wait.
    """

    def __init__(self) -> None:
        self.table = np.zeros(5)
        self._recent = np.empty(0, np.float32)

    @property
    def usual(self) -> float:
        return float(self.table[0])

    def observe(self, rewards: np.ndarray) -> None:
        self._recent = np.append(self._recent, rewards)[-max(_RECENT_REWARDS, len(rewards)) :]
        usual = np.median(self._recent)
        self.table[:2] = usual, _DEVIATIONS_PER_MEDIAN_DISTANCE * np.median(np.abs(self._recent - usual))
        squares = np.square(rewards - usual, dtype=np.float64)
        if squares.any():
            self.table[2:] *= np.exp(-len(rewards) / _MEMORY)
            self.table[2:4] += squares.sum(), squares @ squares

    def note_late(self, payments: np.ndarray) -> None:
        self.table[4] += np.square(payments, dtype=np.float64).sum()

    @property
    def come_late(self) -> bool:
        return bool(self.table[4] > _LATE_SHARE * self.table[2])

    def stand_out(self, rewards: np.ndarray) -> np.ndarray:
        usual, deviation, squares, fourth_powers, _ = self.table.tolist()
        size = (fourth_powers / squares) ** 0.5 if squares else np.inf
        return np.abs(rewards - usual) > max(_DEVIATIONS * deviation, _LEAST_SHARE * size)

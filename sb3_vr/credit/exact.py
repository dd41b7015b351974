"""The exact fit: a ridge regression of payments on their spans. It needs few of them.

With ``z`` a standardised value, its terms are ``z`` and ``(z² - 1) / 2``. A payment is modelled as the sum of

1. what the ending earns: a prize, and the terms of the last action;
2. progress: the change in the terms of the state over the span;
3. a wage, and the terms of each step's row.

The first stays where it is: spread over the way there, it would pay for loops. The others are paid in advance, if they
clearly lower the held-out error.
"""

import numpy as np

from sb3_vr.common.moments import Moments
from sb3_vr.common.ridge import ridge
from sb3_vr.credit.spans import Span, step_rows

# To take over, a model must bring the held-out error below this share of a simpler one's.
CLEARLY_LESS = 0.8


def _terms(z: np.ndarray) -> np.ndarray:
    return np.concatenate([z, (z * z - 1) / 2], axis=1)


class ExactFit:
    """Misses are measured in units of the root of a span's length, with which they grow."""

    def __init__(self, spans: Span, rows: Moments) -> None:
        self._centre, self._scale, self._size = rows.mean.copy(), rows.std, spans.first.shape[1]
        # Scaled up, a term is penalised less. These are as large as the sums that they vie with.
        self._reach, self._prize = np.sqrt(spans.length.mean()), spans.length.mean()
        terms, ending = self._all_terms(spans), 2 + 2 * (len(self._centre) - self._size)
        self._weights, self.error, self.pays = np.zeros(terms.shape[1]), np.inf, False
        for width in (ending, ending + 2 * self._size, terms.shape[1]):
            sizes = np.ones(width)
            if width == terms.shape[1]:  # where spans have one length, no data tell a prize from a wage: the wage wins
                sizes[:2] = min(3 * spans.length.std() / self._prize, 1)
            weights, error = ridge(*self._weighted(terms[:, :width] * sizes, spans))
            if error < CLEARLY_LESS * self.error:
                self._weights[:width], self.error, self.pays = weights * sizes, error, width > ending
        given = np.column_stack([spans.length, self._flags(spans), self._state_terms(spans.first) * self._reach])
        self.error_unseen = ridge(*self._weighted(given, spans))[1]  # from a span's length and start alone
        _, progress, wage, per_step = np.split(self._weights, np.cumsum([ending, 2 * self._size, 1]))
        # The same in raw units about the centre, since a wrapper asks for the advance at every step.
        scales = np.array([self._scale, self._scale**2])
        self._progress = progress.reshape(2, -1) * self._reach / scales[:, : self._size]
        self._per_step = per_step.reshape(2, -1) / scales / [[1], [2]]
        self._wage = wage[0] - per_step[len(self._scale) :].sum() / 2

    @staticmethod
    def _weighted(terms: np.ndarray, spans: Span) -> tuple[np.ndarray, np.ndarray]:
        root = np.sqrt(spans.length)
        return terms / root[:, None], spans.payment / root

    @staticmethod
    def _flags(spans: Span) -> np.ndarray:
        """A time limit earns no prize."""
        return np.column_stack([spans.terminated, (1 - spans.terminated) * (1 - spans.truncated)])

    def _state_terms(self, states: np.ndarray) -> np.ndarray:
        return _terms((states - self._centre[: self._size]) / self._scale[: self._size])

    def _all_terms(self, spans: Span) -> np.ndarray:
        count, (sums, squares) = spans.length[:, None], np.split(spans.sums, 2, axis=1)
        linear = (sums - count * self._centre) / self._scale
        squared = (squares - 2 * self._centre * sums + count * self._centre**2) / self._scale**2
        progress = self._state_terms(spans.last[:, : self._size]) - self._state_terms(spans.first)
        action = _terms(((spans.last - self._centre) / self._scale)[:, self._size :])
        ends = [self._flags(spans) * self._prize, action * self._reach, progress * self._reach]
        return np.hstack([*ends, count, linear, (squared - count) / 2])

    def payments(self, spans: Span) -> np.ndarray:
        return self._all_terms(spans) @ self._weights

    def advances(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        rows, (linear, squared) = step_rows(states, actions, next_states) - self._centre, self._per_step
        # The change in a half square over a step is the change in the value, times the value halfway through.
        slopes = self._progress[0] + rows[:, : self._size] * self._progress[1]
        return self._wage + rows @ linear + rows**2 @ squared + ((next_states - states) * slopes).sum(axis=1)

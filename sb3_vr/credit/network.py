"""A network for rewards that are far from linear, trained so that its sum over a span is the payment."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from sb3_vr.common.moments import Moments
from sb3_vr.credit.spans import Span, step_rows
from sb3_vr.fast.small_model import SmallModel

_STEP_SIZE = 3e-3
# A minibatch has this many spans, or as many as fill this many rows.
_SPANS_PER_BATCH, _ROWS_PER_BATCH = 4, 512
# Rows trained on for each env step, and fewer in proportion beyond this many inputs, so that the cost stays level.
_PASSES, _NARROW = 32, 64
# The outputs' sizes, in deviations of what a step is paid and, for the last two, a span. A larger one learns sooner,
# and so takes what several could explain.
_SIZES = np.array([2, 0.5, 0.25])


class RewardNetwork:
    """Its outputs are the three parts of the exact fit: a step's share, progress, and what an ending earns."""

    def __init__(self, rows: Moments, rng: np.random.Generator) -> None:
        self._rows, self._rng = rows, rng
        self.model = SmallModel(rows.table.shape[1], _STEP_SIZE, rng, outputs=3, activation=nn.ReLU)
        # The mean payment for a step, and the sizes of the three outputs.
        self.units = np.array([0.0, 1.0, 1.0, 1.0])
        self._allowance = 0.0  # rows that training may still take

    def _states(self, states: np.ndarray) -> np.ndarray:
        """As rows, with the mean action."""
        rows = np.empty((len(states), len(self._rows.mean)), np.float32)
        rows[:] = self._rows.mean
        rows[:, : states.shape[1]] = states
        return rows

    def _inputs(self, spans: Sequence[Span]) -> tuple[np.ndarray, np.ndarray]:
        """The spans' rows, first states, last states and endings; and each span's count of rows."""
        firsts, endings = np.array([span.first for span in spans]), np.array([span.last for span in spans])
        states = self._states(np.vstack([firsts, endings[:, : firsts.shape[1]]]))
        rows = np.concatenate([*(span.rows for span in spans), states, endings], dtype=np.float32)
        return self._rows.standardise(rows), np.array([len(span.rows) for span in spans])

    def _payments(self, outputs: np.ndarray, counts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        steps, ends = np.split(outputs * self.units[1:], [counts.sum()])
        first, last, ending = ends.reshape(3, len(counts), 3)
        shares = np.add.reduceat(steps[:, 0], counts.cumsum() - counts) / counts
        return lengths * (self.units[0] + shares) + last[:, 1] - first[:, 1] + ending[:, 2]

    def payments(self, spans: Sequence[Span]) -> np.ndarray:
        inputs, counts = self._inputs(spans)
        return self._payments(self.model.outputs(inputs), counts, np.array([span.length for span in spans]))

    def advances(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        ends = self._states(np.concatenate([states, next_states]))
        rows = np.concatenate([step_rows(states, actions, next_states), ends])
        step, before, after = self.model.outputs(self._rows.standardise(rows)).reshape(3, -1, 3) * self.units[1:]
        return self.units[0] + step[:, 0] + after[:, 1] - before[:, 1]

    def train(self, spans: Sequence[Span], env_steps: int) -> None:
        """Take the share of training that ``env_steps`` have earned."""
        lengths, payments = np.array([(span.length, span.payment) for span in spans]).T
        wage = payments.sum() / lengths.sum()
        spread = np.sqrt(np.average((payments / lengths - wage) ** 2, weights=lengths)) + 1e-12
        self.units[:] = wage, *_SIZES * spread * [1, lengths.mean(), lengths.mean()]
        size = min(max(_SPANS_PER_BATCH, int(_ROWS_PER_BATCH / lengths.mean())), len(spans))
        self._allowance += env_steps * min(_PASSES * min(_NARROW / len(self._rows.mean), 1), len(spans))
        with self.model.training():
            while self._allowance > 0:
                chosen = self._rng.integers(len(spans), size=size)
                inputs, counts = self._inputs([spans[index] for index in chosen.tolist()])
                misses = self._payments(self.model.forward(inputs), counts, lengths[chosen]) - payments[chosen]
                slopes = misses / (lengths[chosen] * lengths.mean() * spread**2 * size)
                delta = np.zeros((len(inputs), 3))
                delta[: -3 * size, 0] = np.repeat(slopes * lengths[chosen] / counts, counts)
                delta[-3 * size : -size, 1], delta[-size:, 2] = np.append(-slopes, slopes), slopes
                self.model.step((delta * self.units[1:]).astype(np.float32))
                self._allowance -= max(len(inputs), _ROWS_PER_BATCH)

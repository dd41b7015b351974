"""A span is the steps that lead to one payment, from the last payment or the episode's start. These are the data."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sb3_vr.common.trajectory import Trajectory

# The store's limits: spans, and the values in their rows (64 MB).
_SPANS_KEPT, _VALUES_KEPT = 4096, 2**24
# Files hold the rows of the latest spans alone (4 MB).
_VALUES_SAVED = 2**20
# While no reward comes late, this much is kept in case one does.
_VALUES_IN_CASE = 2**17
# A longer span keeps an even sample of its rows. Its sums stay exact.
_ROWS_PER_SPAN = 1024


def step_rows(states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """What a step's reward is modelled on: the state halfway through it, and the action."""
    return np.concatenate([(states + next_states) / 2, actions], axis=1)


class Span(NamedTuple):
    """Or several, with each field stacked, but for ``rows``."""

    length: np.ndarray
    sums: np.ndarray  # of the rows, and then of their squares
    first: np.ndarray  # the state before it
    last: np.ndarray  # the state after it, and the last action
    terminated: np.ndarray
    truncated: np.ndarray
    payment: np.ndarray  # beyond the usual reward
    rows: Sequence[np.ndarray]


def stacked(spans: Sequence[Span]) -> Span:
    *fields, rows = zip(*spans, strict=True)
    return Span(*(np.array(values, np.float64) for values in fields), rows)  # type: ignore[call-arg, arg-type]


@dataclass
class _OpenSpan:
    first: np.ndarray
    whole: bool  # the payment covers no steps from before ``first``
    length: int = 0
    sums: np.ndarray | float = 0.0
    stride: int = 1
    rows: list[np.ndarray] = field(default_factory=list)

    def add(self, rows: np.ndarray) -> None:
        self.sums += np.append(rows.sum(axis=0, dtype=np.float64), np.einsum("ij,ij->j", rows, rows, dtype=np.float64))
        self.rows.append(rows[-self.length % self.stride :: self.stride])
        self.length += len(rows)
        while self.length > _ROWS_PER_SPAN * self.stride:
            self.rows, self.stride = [np.concatenate(self.rows)[::2]], 2 * self.stride


class SpanStore:
    """The latest spans, oldest first."""

    def __init__(self) -> None:
        self.spans: deque[Span] = deque()
        self.open: dict[Hashable, _OpenSpan] = {}
        self._values = 0

    def cut(self, key: Hashable, chunk: Trajectory, rows: np.ndarray, closes: np.ndarray, usual: float) -> list[Span]:
        """Continue the episode known as ``key``, and return the spans that close within ``chunk``."""
        span, finished, start = self.open.pop(key, None), [], 0
        if span is None or chunk.first:
            span = _OpenSpan(chunk.states[0].copy(), whole=chunk.first and not chunk.restarted)
        for stop in (np.flatnonzero(closes) + 1).tolist():
            span.add(rows[start:stop])
            if span.whole and span.length > 1:  # a single step has nothing to share out
                last = np.concatenate([chunk.states[stop], chunk.actions[stop - 1]])
                flags = (flag and stop == len(chunk) for flag in (chunk.terminated, chunk.truncated))
                payment = chunk.rewards[stop - 1] - usual
                fields = span.length, span.sums, span.first, last, *flags, payment, np.concatenate(span.rows)
                finished.append(Span(*fields))  # type: ignore[arg-type]
            span, start = _OpenSpan(chunk.states[stop].copy(), whole=True), stop
        if not chunk.ended:
            span.add(rows[start:])
            self.open[key] = span
        return finished

    def keep(self, spans: Sequence[Span], all_that_fit: bool = True) -> None:
        self.spans.extend(spans)
        self._values += sum(map(_size, spans))
        limit = _VALUES_KEPT if all_that_fit else _VALUES_IN_CASE
        while len(self.spans) > _SPANS_KEPT or (self._values > limit and len(self.spans) > 1):
            self._values -= _size(self.spans.popleft())

    def state(self) -> dict[str, np.ndarray]:
        if not self.spans:
            return {}
        table = stacked(self.spans)
        fits = np.cumsum([np.size(rows) for rows in table.rows][::-1])[::-1] <= _VALUES_SAVED
        saved = [rows if kept else rows[:0] for rows, kept in zip(table.rows, fits, strict=True)]
        return table._asdict() | {"rows": np.concatenate(saved), "row_counts": np.array(list(map(len, saved)))}

    def load(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays:
            rows = np.split(arrays["rows"].copy(), np.cumsum(arrays["row_counts"])[:-1])
            self.keep(list(map(Span, *(arrays[name].copy() for name in Span._fields[:-1]), rows, strict=True)))


def _size(span: Span) -> int:
    return np.size(span.rows) + 4 * span.sums.size

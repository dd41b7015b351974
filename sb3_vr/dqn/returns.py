"""Keeping SB3's n-step buffer true: to the model's settings, and to the order in which steps really came."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

_VALUES_PER_LOOK = 2**24


def with_returns(buffer: Any, n_steps: int, gamma: float) -> Any:
    """``buffer``, or another on the same arrays, that gives these returns. SB3's keeps its first values."""
    if type(buffer) is ReplayBuffer and n_steps > 1 and not buffer.optimize_memory_usage:
        contents, buffer = vars(buffer), object.__new__(NStepReplayBuffer)
        vars(buffer).update(contents)
    if isinstance(buffer, NStepReplayBuffer):
        buffer.n_steps, buffer.gamma = n_steps, gamma
    elif n_steps != getattr(buffer, "n_steps", 1):
        raise ValueError(
            f"n_steps={n_steps} cannot be served by this {type(buffer).__name__}: leave n_steps as it was."
        )
    return buffer


class GapMarker:
    """Ends an n-step return where the next row does not go on from it: after a reset, or among rows added by hand."""

    def __init__(self, buffer: NStepReplayBuffer) -> None:
        self.buffer = buffer
        self._last_row, self._last_seen = 0, b""

    def mark(self) -> None:
        buffer, size = self.buffer, self.buffer.buffer_size
        if not buffer.size():
            return
        newest = (buffer.pos - 1) % size
        first = self._last_row
        if buffer.observations[first].tobytes() != self._last_seen:  # never looked at, or overwritten since
            first = buffer.pos if buffer.full else 0
        rows = (first + np.arange((newest - first) % size)) % size
        per_look = max(_VALUES_PER_LOOK // buffer.observations[0].size, 1)
        for start in range(0, len(rows), per_look):
            part = rows[start : start + per_look]
            differs = buffer.next_observations[part] != buffer.observations[(part + 1) % size]
            gaps = differs.reshape(len(part), buffer.n_envs, -1).any(axis=2) & (buffer.dones[part] == 0)
            buffer.timeouts[part] += gaps & (buffer.timeouts[part] == 0)
        self._last_row, self._last_seen = newest, buffer.observations[newest].tobytes()

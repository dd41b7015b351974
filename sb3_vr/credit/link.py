"""What the wrappers keep on the model that learns from them, so that its files and replay buffer follow theirs."""

import logging
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_vr.common import arrays
from sb3_vr.common.trajectory import Trajectory
from sb3_vr.credit.reward_model import Ledger, RewardModel

ATTRIBUTE = "reward_model_state"
VERSION = 1
# Stored rewards are rewritten whenever this share of them is new, so a run rewrites each a bounded number of times.
_NEW_SHARE = 0.1
# The most values that are kept to do so (512 MB). Older rewards stay as they were last written.
_VALUES_KEPT = 2**27
_CHUNKS_PER_PASS = 16


class Stored(NamedTuple):
    """A chunk of an episode, and where a replay buffer has it."""

    key: Hashable
    steps: Trajectory
    rows: np.ndarray
    column: int
    written: np.ndarray  # the rewards that should be there


class Link:
    """All of a learner's wrappers share one. In a file it is plain text, so the file opens without this package."""

    # SB3 prints each attribute's ``__dict__`` into the file.
    __slots__ = ("_buffer", "_has_warned", "_new", "_steps", "_stored", "model")

    def __init__(self, model: RewardModel) -> None:
        self.model = model
        self._stored: deque[Stored] = deque()
        self._buffer: Any = None
        self._steps = self._new = 0
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (arrays.to_text(self.model.state() | {"version": VERSION, "sizes": self.model.sizes}),)

    @classmethod
    def of(cls, learner: Any, model: RewardModel) -> Link:
        """The learner's own. If it has none, it takes ``model``, with whatever its file held."""
        link = vars(learner).get(ATTRIBUTE)
        if isinstance(link, Link) and link.model.sizes == model.sizes:
            return link
        if isinstance(link, str):
            state = arrays.from_text(link)
            if state["version"] > VERSION:
                raise ValueError(f"This file's reward model has format {state['version']}: upgrade sb3_vr to open it.")
            if tuple(state["sizes"]) == model.sizes:
                model.load(state)
            else:
                logging.getLogger("sb3_vr").warning("The saved reward model is for other spaces, so it begins afresh.")
        vars(learner)[ATTRIBUTE] = link = cls(model)
        return link

    def follow(self, buffer: Any, chunks: Sequence[Stored]) -> None:
        """Note that these steps are in ``buffer``, and bring its rewards up to the latest fit when that is due."""
        if buffer is not self._buffer:
            self._buffer, self._stored, self._steps = buffer, deque(), 0
        self._stored.extend(chunks)
        count = sum(len(chunk.rows) for chunk in chunks)
        self._steps, self._new = self._steps + count, self._new + count
        while self._steps > min(buffer.rewards.size, _VALUES_KEPT // (sum(self.model.sizes) + 4)):
            self._steps -= len(self._stored.popleft().rows)
        if self._new >= _NEW_SHARE * self._steps and self.model.is_late:
            self._new = 0
            self._rewrite(buffer.rewards)

    def _rewrite(self, rewards: np.ndarray) -> None:
        ledger, begun, found, chunks = Ledger(), set(), 0, []
        for chunk in self._stored:
            if chunk.steps.first:
                begun.add(chunk.key)
            if chunk.key in begun:
                chunks.append(chunk)
            elif self.model.closes(chunk.steps).any():  # what was owed before it is unknown, and after it nothing
                begun.add(chunk.key)
                self.model.paid([(chunk.key, chunk.steps)], ledger)
        for start in range(0, len(chunks), _CHUNKS_PER_PASS):
            part = chunks[start : start + _CHUNKS_PER_PASS]
            paid = self.model.paid([(chunk.key, chunk.steps) for chunk in part], ledger)
            for chunk, new in zip(part, np.split(paid, np.cumsum([len(c.rows) for c in part])), strict=False):
                ours = rewards[chunk.rows, chunk.column] == chunk.written  # and not a user's edit
                rewards[chunk.rows[ours], chunk.column] = chunk.written[ours] = new[ours]
                found += int(ours.sum())
        if 2 * found < sum(len(chunk.rows) for chunk in chunks) and not self._has_warned:
            self._has_warned = True
            logging.getLogger("sb3_vr").warning(
                "Rewards change between RedistributeReward and the replay buffer, so the stored ones cannot follow "
                "its latest fit. Make it the outermost wrapper, or the last before VecNormalize."
            )

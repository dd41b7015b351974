"""The reward model, fed one step at a time by one or more envs."""

import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_vr.common.trajectory import Trajectory, require_finite
from sb3_vr.credit.link import Link, Stored
from sb3_vr.credit.reward_model import Ledger, RewardModel

# The model learns whenever this share of all steps so far is new, within these bounds.
_NEW_SHARE, _FEWEST_STEPS, _MOST_STEPS = 1 / 16, 256, 2048


@dataclass
class _Run:
    """One env's steps since its episode began or the model last learned."""

    state: np.ndarray
    first: bool
    steps: list[tuple[np.ndarray, np.ndarray, float, float, int]] = field(default_factory=list)
    restarted: bool = False


class RewardStream:
    def __init__(self, state_size: int, action_size: int) -> None:
        self.model = RewardModel(state_size, action_size, np.random.default_rng())
        self._name = uuid.uuid4().int  # several streams may share a model
        self._ledger = Ledger()
        self._runs: list[_Run] = []
        self._finished: list[Stored] = []
        self._waiting = 0
        self._link: Link | None = None
        self._buffer: Any = None
        self._first_column = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_link": None, "_buffer": None}

    def serve(self, learner: Any, first_column: int) -> None:
        """Name the SB3 model that takes the coming steps, if any, and where its buffer has the first of these envs."""
        buffer = getattr(learner, "replay_buffer", None)
        buffer = getattr(buffer, "__wrapped__", buffer)
        if buffer is not self._buffer:
            self._learn()
        self._buffer, self._first_column, self._link = buffer, first_column, None
        if learner is not None:
            if not self.model.rows.count and learner.seed is not None:
                self.seed(learner.seed)
            self._link = Link.of(learner, self.model)
            self.model = self._link.model
            for name, value in self.model.figures().items():
                learner.logger.record(f"credit/{name}", value)

    def seed(self, seed: int) -> None:
        self.model.rng = np.random.default_rng([seed, 6])

    def begin(self, states: np.ndarray) -> None:
        """All envs have been reset."""
        for env in range(len(self._runs)):
            self._cut(env)
        self._runs = [_Run(state, first=True) for state in states]
        self._ledger.owed.clear()

    def begin_one(self, env: int, state: np.ndarray) -> None:
        self._runs[env] = _Run(state, first=True)

    def pay(self, actions: np.ndarray, states: np.ndarray, rewards: np.ndarray, ends: list, infos: Any) -> list[float]:
        """One step of each env. ``states`` are those after it, and ``ends`` the terminated and truncated flags."""
        if self._waiting >= min(max(_NEW_SHARE * self.model.rows.count, _FEWEST_STEPS), _MOST_STEPS):
            self._learn()  # now, when a replay buffer has the last step too
        advances, closes = [0.0] * len(rewards), self.model.payments.stand_out(rewards).tolist()
        if self.model.active:
            before = np.array([run.steps[-1][0] if run.steps else run.state for run in self._runs])
            advances = self.model.advances(before, actions, states).tolist()
        row, paid = getattr(self._buffer, "pos", 0), []
        for env, (run, reward) in enumerate(zip(self._runs, rewards.tolist(), strict=True)):
            paid += self._ledger.pay(env, [reward], [advances[env]], [closes[env] or any(ends[env])])
            run.steps.append((states[env], actions[env], reward, paid[-1], row))
            run.restarted = bool(infos[env].get("restarted", False))
            if any(ends[env]):
                self._cut(env, *ends[env])
        self._waiting += len(rewards)
        return paid

    def _cut(self, env: int, terminated: bool = False, truncated: bool = False) -> None:
        run = self._runs[env]
        if run.steps:
            states, actions, rewards, paid, rows = zip(*run.steps, strict=True)
            flags = run.first, bool(terminated), bool(truncated and not terminated), run.restarted
            steps = Trajectory(np.array([run.state, *states]), np.array(actions), np.array(rewards, np.float32), *flags)
            written = np.array(paid, np.float32)
            self._finished.append(Stored((self._name, env), steps, np.array(rows), self._first_column + env, written))
            self._runs[env] = _Run(states[-1], first=False)

    def _learn(self) -> None:
        for env in range(len(self._runs)):
            self._cut(env)
        chunks, self._finished, self._waiting = self._finished, [], 0
        if chunks:
            require_finite(chunk.steps for chunk in chunks)
            self.model.learn([(chunk.key, chunk.steps) for chunk in chunks])
            if self._link is not None and self._buffer is not None:
                self._link.follow(self._buffer, chunks)

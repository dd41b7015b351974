"""STILE's side of VisitedStateReset: one explorer for all envs, and what its paths give the policy to learn from."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from copy import deepcopy
from operator import itemgetter
from typing import Any

import numpy as np

from sb3_vr.common.features import map_fields
from sb3_vr.common.masks import first_legal
from sb3_vr.common.trajectory import Trajectory
from sb3_vr.restarts.sparse.explorer import PATH, RARE, Explorer
from sb3_vr.restarts.sparse.link import Link, Step
from sb3_vr.stile import thresholds
from sb3_vr.stile.raw_view import RawView
from sb3_vr.stile.rollout_log import RolloutLog


def progress(distances: np.ndarray, succeeded: np.ndarray, terminated: bool) -> np.ndarray:
    """How much nearer to a success each step came, (n,), from the distances (n,) at which the steps began.

    Where no way is known, the last known distance holds. A round trip thus gains nothing.
    """
    known = np.flatnonzero(np.isfinite(distances))
    gained = np.float32(thresholds.SUCCESS_WORTH) * succeeded
    gained[known[1:] - 1] += -np.diff(distances[known])
    if terminated and succeeded[-1] and len(known):
        gained[-1] += distances[known[-1]]  # or it would pay to go round the goal first
    return gained


class Exploration:
    """It lasts for one ``learn`` call."""

    def __init__(self, model: Any, explorer: Explorer, rng: np.random.Generator) -> None:
        self.explorer, self._model, self._rng = explorer, model, rng
        self._view = RawView(model.observation_space, model.get_vec_normalize_env())
        self._link = Link(model.env, explorer, rng)
        self._actions = deepcopy(model.action_space)
        self._actions.seed(int(rng.integers(2**31)))
        self._steps: list[list[Step | None]] = []
        self._seen: list[Any] | None = None
        # For each step of the rollout: the envs in which the policy had no say.
        self.overruled: list[np.ndarray] = []
        self._held: dict[Any, Any] = {}
        self._steps_left = np.zeros(model.n_envs)

    @property
    def leads(self) -> bool:
        """Whether paths take the place of the elites."""
        return self.explorer.sparse and self._model.nu != 0 and not self._rewards_guide

    @property
    def _rewards_guide(self) -> bool:
        return self.explorer.rewards is not None and self.explorer.rewards.guides

    @property
    def is_fed(self) -> bool:
        """False if restarts were switched off for the last rollout."""
        return any(map(any, self._steps))

    def begin_rollout(self) -> None:
        self._steps, self.overruled = [], []

    def before_step(self, observations: Any, actions: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Returns the actions for the env. To PPO, one that is changed here is the env's own noise."""
        explorer, kinds = self.explorer, self._link.kinds
        self._seen = None
        self.overruled.append(np.zeros(len(kinds), bool))
        if self._link.is_open and not self._rewards_guide and (explorer.cells is None or explorer.cells.exact):
            raw = self._view.latest(observations)
            self._seen = [map_fields(np.array, map_fields(itemgetter(env), raw)) for env in range(len(kinds))]
        if not (self.leads and np.count_nonzero(kinds)):
            return actions
        assert explorer.cells is not None
        actions, chances = (
            actions.copy(),
            thresholds.TREMBLE_RARE * (kinds == RARE) + thresholds.TREMBLE_PATH * (kinds == PATH),
        )
        if explorer.cells.exact:
            for env in np.flatnonzero(
                self._rng.random(len(kinds)) < chances * bool(explorer.lessons or explorer.has_penalties)
            ):
                actions[env] = self._allowed(self._draw(masks), masks, env)
        elif explorer.policy_is_no_guide:
            # Where one step moves little, random actions cancel out unless each is held for a while.
            self.overruled[-1] = kinds == RARE
            for env in np.flatnonzero(kinds == RARE):
                if self._steps_left[env] <= 0:
                    self._held[env], self._steps_left[env] = (
                        self._draw(masks),
                        explorer.cells.across ** self._rng.random(),
                    )
                actions[env] = self._allowed(self._held[env], masks, env)
                self._steps_left[env] -= 1
        return actions

    def _draw(self, masks: np.ndarray | None) -> Any:
        """A random action; under masks, a random order among the choices."""
        return self._actions.sample() if masks is None else self._rng.random(masks.shape[1])

    def _allowed(self, drawn: Any, masks: np.ndarray | None, env: Any) -> Any:
        return drawn if masks is None else first_legal(self._actions, drawn, masks[env])

    def after_step(self, actions: np.ndarray, log: RolloutLog, dones: np.ndarray, infos: Any) -> None:
        if self._link.is_open:
            self._steps.append(self._link.add(actions, log.latest_rewards(), dones, infos, self._seen))

    def progress(self, chunks: Sequence[tuple[Hashable, Trajectory]]) -> np.ndarray:
        """For the rollout's chunks, laid end to end."""
        explorer = self.explorer
        assert explorer.rewards is not None
        steps = iter([row[env] for env in range(len(self._steps[0])) for row in self._steps])
        parts = []
        for _, chunk in chunks:
            own = [next(steps) for _ in range(len(chunk))]
            places = [place for place, step in enumerate(own) if step is not None]
            distances = np.full(len(own), np.nan)
            if known := list(filter(None, own)):
                distances[places] = explorer.distances(np.array([s.state for s in known]), [s.context for s in known])
            parts.append(
                progress(distances, explorer.rewards.gains(chunk.rewards, chunk.terminated) > 0, chunk.terminated)
            )
        return np.concatenate(parts)

    def close(self) -> None:
        with suppress(EOFError, OSError):  # a worker has died, and that error is the one to show
            self._link.close()

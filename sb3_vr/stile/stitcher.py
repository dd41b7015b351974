"""Stitching from stored trajectories, with a distance threshold that tunes itself."""

from collections.abc import Callable, Sequence

import numpy as np

from sb3_vr.common.trajectory import Trajectory
from sb3_vr.stile import stitching, thresholds
from sb3_vr.stile.settings import ImitationSettings


def _scale(best: Trajectory, typical_return: float) -> float:
    return max(abs(best.total), best.total - typical_return, 1e-8)


def gain(path: Trajectory, best: Trajectory, typical_return: float, prefer_short: bool) -> float:
    """How far ``path`` is ahead of the best real episode, as a share; by length, where only that tells them apart."""
    if prefer_short and path.total == best.total:
        return 1 - len(path) / len(best)
    return (path.total - best.total) / _scale(best, typical_return)


class Stitcher:
    def __init__(self, settings: ImitationSettings, rng: np.random.Generator) -> None:
        self.settings = settings
        self.ratio = thresholds.FIRST_RATIO
        self.metrics: dict[str, float] = {}
        self._rng = rng

    def stitch(
        self,
        pool: Sequence[Trajectory],
        standardise: Callable[[np.ndarray], np.ndarray],
        horizon: int,
        best: Trajectory,
        typical_return: float,
        prefer_short: bool,
    ) -> list[Trajectory]:
        """The paths worth offering to the priority buffer. ``best`` is the best real episode."""
        settings = self.settings
        raw_states = np.concatenate([t.states[:-1] for t in pool])
        raw_next = np.concatenate([t.states[1:] for t in pool])
        actions = np.concatenate([t.actions for t in pool])
        rewards = np.concatenate([t.rewards for t in pool])
        states, next_states = standardise(raw_states), standardise(raw_next)
        lengths = np.array([len(t) for t in pool])
        lasts = np.cumsum(lengths) - 1
        following = np.arange(1, len(rewards) + 1)
        following[lasts] = len(rewards)
        terminal = np.zeros(len(rewards), bool)
        terminal[lasts] = [t.terminated for t in pool]
        # An episode without end has one true start, so the best stretch of it may start a path as well.
        starts = (lasts + 1 - lengths)[[(t.first and not t.restarted) or t is best for t in pool]]

        steered = settings.threshold is None
        threshold = self._threshold(states, next_states) if settings.threshold is None else settings.threshold
        successors = stitching.find_successors(
            states,
            next_states,
            following,
            threshold,
            settings.metric,
            settings.n_neighbours,
            thresholds.OWN_WINDOW * steered,
        )
        toll = thresholds.STEP_TOLL * np.abs(rewards).max() * prefer_short
        table = stitching.best_returns(rewards - toll, terminal, successors, horizon)
        epsilons = (settings.epsilon_unused, settings.epsilon_used)
        routes = stitching.synthesize(table, terminal, successors, starts, settings.n_elites, epsilons, self._rng)

        jumps = [int((following[route[:-1]] != route[1:]).sum()) for route in routes]
        paths = [
            Trajectory(
                np.concatenate([raw_states[route], raw_next[route[-1:]]]),
                actions[route],
                rewards[route],
                terminated=bool(terminal[route[-1]]),
                stitched=True,
            )
            for route in routes
        ]
        gains = [gain(path, best, typical_return, prefer_short) for path in paths]
        self.metrics = {"threshold": threshold, "jump_share": sum(jumps) / max(sum(map(len, paths)), 1)}
        if paths:
            self.metrics["stitched_return"] = max(path.total for path in paths)
        # A path without a jump is a real episode, which the buffer has seen.
        joined = [(path, count, ahead) for path, count, ahead in zip(paths, jumps, gains, strict=True) if count]
        if not steered:
            return [path for path, _, _ in joined]
        # Random choices cost the paths some return, so the table's own best tells how far the jumps can go.
        optimum = float(table.values[0, table.column[starts]].max(initial=-np.inf))
        lead = max([*gains, (optimum - best.total) / _scale(best, typical_return), 0.0])
        inexact = threshold > 0
        spare_jumps = thresholds.TARGET_JUMP_SHARE - self.metrics["jump_share"] * inexact
        room = min(thresholds.TARGET_GAIN - lead, spare_jumps * (thresholds.TARGET_GAIN / thresholds.TARGET_JUMP_SHARE))
        change = np.exp(np.clip(thresholds.STEERING * room, *thresholds.STEERING_LIMITS))
        self.ratio = float(np.clip(self.ratio * change, thresholds.MIN_RATIO, thresholds.MAX_RATIO))
        if lead > thresholds.MAX_GAIN and inexact:
            return []
        return [
            path
            for path, count, ahead in joined
            if count * inexact <= max(thresholds.MAX_JUMP_SHARE * len(path), 1) and ahead <= thresholds.MAX_GAIN
        ]

    def _threshold(self, states: np.ndarray, next_states: np.ndarray) -> float:
        if len(stitching.distinct_rows(states)) < len(states) * thresholds.RECURRING_BELOW:
            return 0.0
        return self.ratio * float(np.median(stitching.distance(next_states - states, self.settings.metric)))

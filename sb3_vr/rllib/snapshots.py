"""The replay buffer's side of SVRG: when a snapshot is due, and the rows behind its mean gradient."""

import copy
from typing import Any

import numpy as np
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.rllib.utils.minibatch_utils import ShardEpisodesIterator
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

from sb3_vr.hosts import rllib
from sb3_vr.rllib.configs import on_learners
from sb3_vr.svrg.rule import SVRGSettings
from sb3_vr.svrg.snapshot_size import snapshot_size

# A snapshot cannot hold the transitions collected after it, so it ends when those are this share of the buffer.
_NEW_SHARE = 0.05
# Bounds a learner's memory where observations are images.
_ROWS_PER_PASS = 256


def in_learner_order(rows: list[Any], num_learners: int) -> list[Any]:
    """``rows``, arranged so that their TD errors come back in the order of the draw, as the priorities need.

    RLlib deals rows out to the learners in turn, and then joins their errors learner by learner.
    """
    if num_learners <= 1 or any(len(row) != 1 for row in rows):
        return rows
    places = {id(row): place for place, row in enumerate(rows)}
    returned = [places[id(row)] for shard in ShardEpisodesIterator(rows, num_learners) for row in shard]
    return [rows[place] for place in np.argsort(returned)]


def weight_scale(buffer: Any, beta: float | None) -> float:
    """The factor in all of prioritised replay's importance weights: it divides them by that of the rarest row."""
    if not isinstance(buffer, PrioritizedEpisodeReplayBuffer):
        return 1.0
    return rllib.smallest_priority(buffer) ** (beta or 0.0)


class SnapshotSchedule:
    """Keeps the learners' mean gradient equal, in expectation, to a minibatch's gradient at the snapshot."""

    def __init__(self, settings: SVRGSettings, row_cost: int, learner_group: Any, rng: np.random.Generator) -> None:
        self._settings, self._row_cost, self._learner_group, self._rng = settings, row_cost, learner_group, rng
        self._shares = max(learner_group.config.num_learners, 1)
        self._updates = 0
        # The counts of updates and of collected transitions, at the first snapshot and at the latest.
        self._first = self._latest = (0, 0)
        self._scale, self._corrects = 1.0, False

    def before_minibatch(self, buffer: Any, arguments: dict[str, Any]) -> None:
        """:param arguments: those with which RLlib is about to call ``buffer.sample``"""
        now = self._updates, buffer.get_added_timesteps()
        age, new_rows = np.subtract(now, self._latest)
        allowed_rows = _NEW_SHARE * buffer.get_num_timesteps()
        scale = weight_scale(buffer, arguments.get("beta"))
        if not self._updates:
            self._first = now
        if not self._updates or age >= self._settings.snapshot_every or new_rows > allowed_rows:
            updates, rows = np.subtract(now, self._first)
            lifetime = min(self._settings.snapshot_every, 1 + allowed_rows * updates / rows if rows else np.inf)
            self._corrects = all(on_learners(self._learner_group, lambda learner: learner.wants_snapshot()))
            if self._corrects:
                self._take_snapshot(buffer, arguments, lifetime)
            self._latest = now
        elif self._corrects and scale != self._scale:
            # One new smallest TD error shrinks every weight at once, often by half or more.
            factor = scale / self._scale
            on_learners(self._learner_group, lambda learner: learner.rescale_mean_gradient(factor))
        self._scale = scale
        self._updates += 1

    def _take_snapshot(self, buffer: Any, arguments: dict[str, Any], lifetime: float) -> None:
        """:param lifetime: the updates that it is expected to serve; fewer get a smaller one, to keep the cost level"""
        batch_size = arguments["num_items"]
        batches, shared_error = snapshot_size(self._settings, batch_size, self._row_cost, lifetime)
        # The buffer's own sampler gives the minibatches' distribution and weights. It runs on a copy that shares the
        # rows, so that it leaves no trace in the generator, the metrics or the indices that await priorities.
        twin = copy.copy(buffer)
        twin.rng, twin.metrics = self._rng, MetricsLogger()
        on_learners(self._learner_group, lambda learner: learner.begin_snapshot(shared_error))
        per_pass = max(_ROWS_PER_PASS * self._shares // batch_size, 1)
        for done in range(0, batches, per_pass):
            count = min(per_pass, batches - done)
            self._send(type(buffer).sample(twin, **arguments | {"num_items": count * batch_size}), count)

    def _send(self, rows: list[Any], batches: int) -> None:
        shares = self._shares  # the call is pickled, and must not drag this object along
        on_learners(self._learner_group, lambda one: one.add_to_snapshot(rows[one.place_in_group :: shares], batches))

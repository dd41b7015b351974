"""SVRDQN's updates, in blocks that share one draw from the replay buffer, one target pass and one snapshot."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor

from sb3_vr.common.values import Values, joined
from sb3_vr.dqn import masks, td
from sb3_vr.dqn.updates import FastUpdate, Rows, TorchUpdate, decay_weights, split, why_not_fast
from sb3_vr.fast.cuda_graph import ReplayedCall
from sb3_vr.fast.units import standardised
from sb3_vr.svrg.buffers import bystander, draws_any_number
from sb3_vr.svrg.rule import take_noise
from sb3_vr.svrg.snapshot_size import row_cost, snapshot_size

# Observation values in one draw, and in one pass through a network. They bound memory where observations are images.
_VALUES_PER_DRAW = {"cpu": 2**23, "cuda": 2**25}
_VALUES_PER_PASS = {"cpu": 2**17, "cuda": 2**23}
_MAX_ROWS_PER_PASS = {"cpu": 256, "cuda": 4096}


class Job(NamedTuple):
    """What the model asks of each update. A block serves one job."""

    buffer: ReplayBuffer
    batch_size: int
    gamma: float
    n_steps: int
    double_q: bool
    longest_block: int
    inner_batch_size: int
    before_draws: Callable[[], None]
    advantage_learning: float
    weight_decay: float
    masked: bool
    value_unit: float  # of the online network's outputs


class QLearner:
    """It is built anew when ``update.is_current()`` turns false."""

    _job: Job
    _frame: np.ndarray | None

    def __init__(self, model: DQN) -> None:
        self.model = model
        reason = why_not_fast(model)
        self.update = TorchUpdate(model, reason) if reason else FastUpdate(model)
        self._rule = self.update.settings and self.update.settings.rule
        # For each update to come: its rows, or None if they are drawn when it is made.
        self._block: deque[Rows | None] = deque()
        self._mean_gradient: Values = None
        self._corrects = False  # whether the block has a snapshot
        # No plain number, so that a captured graph sees it change.
        self._batches_in_mean = self.update.native(torch.zeros((), device=model.device))
        kind = "cpu" if model.device.type == "cpu" else "cuda"
        values = get_flattened_obs_dim(model.observation_space)
        self._row_cost = row_cost(values, weights=sum(param.numel() for param in model.q_net.parameters()))
        self._rows_per_draw = max(_VALUES_PER_DRAW[kind] // values, 1)
        self._rows_per_pass = int(np.clip(_VALUES_PER_PASS[kind] // values, 32, _MAX_ROWS_PER_PASS[kind]))
        self._replayed: dict[tuple[Any, ...], ReplayedCall] = {}
        self._stock_buffer: Any = None

    def discard_block(self) -> None:
        self._block.clear()

    def train(self, job: Job, frame: np.ndarray | None, updates: int, later_updates: int) -> float:
        """Make ``updates`` updates, and return their mean loss. A block may run on into ``later_updates`` more.

        :param frame: that of the online network's inputs, while it is in standard units
        """
        if not updates:
            return math.nan
        if self._block and (job != self._job or frame is not self._frame):
            self._block.clear()
        self._job, self._frame = job, frame
        step = (
            self._thesis_step
            if self._rule == "thesis"
            else self._replayed_step
            if self.update.replayable
            else self._step
        )
        errors, weights = [], []
        self.update.begin()
        try:
            for done in range(updates):
                if not self._block:
                    self._start_block(min(job.longest_block, updates - done + later_updates))
                rows = self._block.popleft()
                if rows is None:
                    job.before_draws()
                    rows = self._draw(job.buffer, job.batch_size)
                errors.append(step(rows))
                weights.append(rows.weights)
                self.update.measure()
                if job.weight_decay:
                    decay_weights(self.update.optimizer, job.weight_decay)
        except BaseException:
            self._block.clear()
            raise
        finally:
            self.update.finish()
        return td.huber_loss(joined(errors), joined(weights)).item() / updates

    def _step(self, rows: Rows) -> Values:
        """Like the next two, it returns the errors before the step."""
        noise = None
        if self._corrects and self._mean_gradient is not None:
            self._batches_in_mean += 1
            at_snapshot = self.update.gradient_at_snapshot(rows)
            noise = take_noise(at_snapshot, self._mean_gradient, 1 / self._batches_in_mean)
        return self.update.step(rows, noise)

    def _replayed_step(self, rows: Rows) -> Tensor:
        constants = (len(rows.targets), self.model.max_grad_norm, self._corrects)
        if constants not in self._replayed:
            self._replayed = {constants: ReplayedCall(lambda *fields: self._step(Rows(*fields)))}
        return self._replayed[constants](*rows)

    def _thesis_step(self, rows: Rows) -> Values:
        """Algorithm 3.1 on one batch."""
        svrg = self.update.svrg
        assert svrg is not None
        size, inner_size = len(rows.targets), self._job.inner_batch_size

        def differentiate(indices: np.ndarray | None) -> Values:
            if indices is None:
                return self.update.publish_gradient(rows)
            part = rows.take(indices)
            return self.update.publish_gradient(part._replace(weights=part.weights * (size / inner_size)))

        minibatches = np.random.randint(size, size=(svrg.settings.inner_steps, inner_size))
        return svrg.thesis_update(lambda indices: partial(differentiate, indices), size, minibatches)

    def _buffer_is_stock(self) -> bool:
        """Its class is looked through once, and its attributes for each block."""
        buffer = self._job.buffer
        if self._stock_buffer != (buffer, len(vars(buffer))):
            self._stock_buffer = (buffer, len(vars(buffer))) if draws_any_number(buffer) else None
        return self._stock_buffer is not None

    def _start_block(self, length: int) -> None:
        job = self._job
        job.before_draws()
        per_draw = max(self._rows_per_draw // job.batch_size, 1)
        # With nothing of ours to serve, or on the user's own code, each update draws as DQN's would.
        if (self._rule or (job.double_q and isinstance(self.update, FastUpdate))) and self._buffer_is_stock():
            if self._rule != "default":  # nothing is gained by holding more than one draw
                length = min(length, per_draw)
            for start in range(0, length, per_draw):
                count = min(per_draw, length - start) * job.batch_size
                self._block.extend(self._draw(job.buffer, count, job.batch_size).split(job.batch_size))
        else:
            self._block.extend([None] * length)
        svrg = self.update.svrg
        if svrg and self._rule == "default":
            self._corrects = svrg.pauses.review(svrg.variance, svrg.settings)
            svrg.pauses.count(len(self._block), svrg.variance)
            if self._corrects:
                self._take_snapshot(length, job.batch_size)

    def _take_snapshot(self, length: int, batch_size: int) -> None:
        assert self.update.settings is not None
        batches, shared_error = snapshot_size(self.update.settings, batch_size, self._row_cost, length)
        size = batches * batch_size
        self.update.keep_weights()
        # Under batch norm a row's gradient depends on the size of its batch.
        per_pass = batch_size if self.model.batch_norm_stats else self._rows_per_pass
        buffer, per_draw = self._job.buffer, max(self._rows_per_draw // per_pass, 1) * per_pass
        if not self._buffer_is_stock():
            buffer, per_draw = bystander(buffer), batch_size
        if self._mean_gradient is not None:
            self._mean_gradient[...] = 0
        for start in range(0, size, per_draw):
            for rows in self._draw(buffer, min(per_draw, size - start), size).split(per_pass):
                gradient = self.update.gradient_at_snapshot(rows)
                if self._mean_gradient is None:
                    self._mean_gradient = self.update.native(torch.zeros_like(torch.as_tensor(gradient)))
                self._mean_gradient += gradient
        self._batches_in_mean[...] = batches
        self.update.variance.new_snapshot(shared_error)

    def _draw(self, buffer: ReplayBuffer, count: int, rows_in_mean: int | None = None) -> Rows:
        """:param rows_in_mean: how many rows share the loss, where these are not one minibatch"""
        model, update, job = self.model, self.update, self._job
        assert isinstance(model.action_space, spaces.Discrete)
        normalizer, own_masks, next_masks = model.get_vec_normalize_env(), None, None
        if job.masked:
            sample, own_masks, next_masks = masks.sample(buffer, count, normalizer)
        else:
            sample = buffer.sample(count, env=normalizer)

        def values(network: Callable[[Any], Tensor], observations: Any) -> Tensor:
            parts = split(observations, self._rows_per_pass) if rows_in_mean else [observations]
            return joined(list(map(network, parts)))

        def for_online(observations: Any) -> Any:
            return (
                observations
                if self._frame is None
                else standardised(model.observation_space, observations, self._frame)
            )

        chooser = values(update.online_values, for_online(sample.next_observations)) if job.double_q else None
        targets = td.td_targets(
            sample.rewards,
            sample.dones,
            job.gamma if sample.discounts is None else sample.discounts,
            td.allowed(values(update.target_values, sample.next_observations), next_masks),
            None if chooser is None else td.allowed(chooser, next_masks),
        )
        if job.advantage_learning:
            own = values(update.target_values, sample.observations)
            gaps = td.action_gaps(own, td.allowed(own, own_masks), sample.actions, job.value_unit)
            targets += job.advantage_learning * gaps
        weights = td.action_mask(sample.actions, int(model.action_space.n))
        rows = Rows(
            for_online(sample.observations),
            targets.float() / job.value_unit,
            weights.div_((rows_in_mean or count) * len(targets) / count),
        ).map(update.native)
        if rows_in_mean and isinstance(buffer, HerReplayBuffer):  # its real rows come first, the relabelled after
            return rows.take(np.random.permutation(len(targets)))
        return rows

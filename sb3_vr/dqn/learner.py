"""SVRDQN's updates, in blocks that share one draw from the replay buffer, one target pass and one snapshot."""

import copy
import math
from collections import deque
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor

from sb3_vr.common.features import map_fields
from sb3_vr.dqn import td
from sb3_vr.dqn.networks import AutogradQ, q_passes
from sb3_vr.fast.cuda_graph import ReplayedCall
from sb3_vr.fast.stepper import FusedStepper, make_stepper
from sb3_vr.hosts import pytorch
from sb3_vr.svrg.optimizer import SVRGOptimizer, unflatten
from sb3_vr.svrg.rule import take_noise
from sb3_vr.svrg.snapshot_size import row_cost, snapshot_size

# Observation values in one draw, and in one pass through a network. They bound memory where observations are images.
_VALUES_PER_DRAW = {"cpu": 2**23, "cuda": 2**25}
_VALUES_PER_PASS = {"cpu": 2**17, "cuda": 2**23}
_MAX_ROWS_PER_PASS = {"cpu": 256, "cuda": 4096}
_SHUFFLED_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)


def _split(observations: Any, size: int) -> list[Any]:
    parts = map_fields(lambda tensor: tensor.split(size), observations)
    if isinstance(parts, dict):
        return [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]
    return list(parts)


class Rows(NamedTuple):
    observations: Any
    targets: Tensor  # (n, 1)
    weights: Tensor  # (n, A): the taken action's share in the loss, zero for the others

    def split(self, size: int) -> list["Rows"]:
        return [Rows(*parts) for parts in zip(*(_split(field, size) for field in self), strict=True)]

    def take(self, indices: Tensor) -> "Rows":
        return Rows(*(map_fields(lambda tensor: tensor[indices], field) for field in self))


class Job(NamedTuple):
    """What the model asks of each update. A block serves one job."""

    buffer: ReplayBuffer
    batch_size: int
    gamma: float
    double_q: bool
    longest_block: int
    inner_batch_size: int


def _differentiate(network: AutogradQ, rows: Rows) -> Tensor:
    """Write the loss's gradient where ``network`` keeps it, and return the errors."""
    errors = network.forward(rows.observations) - rows.targets
    network.backward(td.huber_derivative(errors, rows.weights))
    return errors


class QLearner:
    """Holds views of a model's weights and optimizer state, so it is rebuilt when ``is_current`` turns false."""

    _job: Job

    def __init__(self, model: DQN) -> None:
        self.model = model
        optimizer = model.policy.optimizer
        self._svrg = optimizer if isinstance(optimizer, SVRGOptimizer) else None
        self._thesis = self._svrg is not None and self._svrg.settings.rule == "thesis"
        self.stepper = make_stepper(list(model.q_net.parameters()), optimizer, fused=not self._thesis)
        self.online = q_passes(model.q_net, self.stepper.views)
        self._block: deque[Rows] = deque()
        self._snapshot: AutogradQ | None = None
        if self._svrg is not None and not self._thesis:
            self._snapshot_gradient = torch.zeros_like(self.stepper.gradient)
            self._mean_gradient = torch.zeros_like(self.stepper.gradient)
            self._batches_in_mean = self._mean_gradient.new_zeros(())  # a tensor, so that a captured graph sees it
            views = unflatten(self._snapshot_gradient, self.stepper.views)
            self._snapshot = q_passes(copy.deepcopy(model.q_net), views)
            self._snapshot.set_training_mode(True)
        self._target_addresses: list[int] = []
        self._target = self.online
        kind = "cpu" if model.device.type == "cpu" else "cuda"
        self._values = values = get_flattened_obs_dim(model.observation_space)
        self._rows_per_draw = max(_VALUES_PER_DRAW[kind] // values, 1)
        self._rows_per_pass = int(np.clip(_VALUES_PER_PASS[kind] // values, 32, _MAX_ROWS_PER_PASS[kind]))
        self._replayed: dict[tuple[Any, ...], ReplayedCall] = {}
        # A custom network may branch on values or wait for the device, which a captured graph cannot replay.
        self._replayable = (
            model.device.type == "cuda"
            and pytorch.has_fused_adam()
            and isinstance(self.stepper, FusedStepper)
            and isinstance(model.observation_space, spaces.Box)
            and all(
                type(module).__module__.startswith(("torch.nn.", "stable_baselines3.", "sb3_vr."))
                and not pytorch.has_hooks(module)
                for module in model.q_net.modules()
            )
        )

    def is_current(self) -> bool:
        return self.online.module is self.model.q_net and self.stepper.serves(self.model.policy.optimizer)

    def discard_block(self) -> None:
        self._block.clear()

    def train(self, job: Job, updates: int, later_updates: int) -> float:
        """Make ``updates`` updates, and return their mean loss. A block may run on into ``later_updates`` more."""
        if not updates:
            return math.nan
        if self._block and job != self._job:
            self._block.clear()
        self._job = job
        update = self._thesis_update if self._thesis else self._replayed_update if self._replayable else self._update
        losses = []
        self.stepper.begin()
        try:
            for done in range(updates):
                if not self._block:
                    self._start_block(min(self._longest_block(), updates - done + later_updates))
                rows = self._block.popleft()
                self.online.set_training_mode(True)
                losses.append(update(rows))
                self.stepper.measure()
        except BaseException:
            self._block.clear()
            raise
        finally:
            self.stepper.finish()
        return (losses[0] if updates == 1 else torch.stack(losses).mean()).item()

    def _update(self, rows: Rows) -> Tensor:
        errors = _differentiate(self.online, rows)
        noise = None
        if self._snapshot is not None:
            _differentiate(self._snapshot, rows)
            self._batches_in_mean += 1
            noise = take_noise(self._snapshot_gradient, self._mean_gradient, self._batches_in_mean.reciprocal())
        self.stepper.step(self.model.max_grad_norm, noise)
        return td.huber_loss(errors, rows.weights)

    def _replayed_update(self, rows: Rows) -> Tensor:
        group = self.stepper.optimizer.param_groups[0]
        constants = (len(rows.targets), self.model.max_grad_norm, tuple(group["betas"]), group["eps"])
        if constants not in self._replayed:
            self._replayed = {constants: ReplayedCall(lambda *fields: self._update(Rows(*fields)))}
        return self._replayed[constants](*rows)

    def _thesis_update(self, rows: Rows) -> Tensor:
        """Algorithm 3.1 on one batch."""
        assert self._svrg is not None
        size, inner_size = len(rows.targets), self._job.inner_batch_size

        def differentiate(indices: np.ndarray | None) -> Tensor:
            part = rows
            if indices is not None:
                part = rows.take(torch.as_tensor(indices, device=self.model.device))
                part = part._replace(weights=part.weights * (size / inner_size))
            errors = _differentiate(self.online, part)
            self.stepper.publish_gradient(self.model.max_grad_norm)
            return errors

        minibatches = np.random.randint(size, size=(self._svrg.settings.inner_steps, inner_size))
        errors = self._svrg.thesis_update(lambda indices: partial(differentiate, indices), size, minibatches)
        return td.huber_loss(errors, rows.weights)

    def _longest_block(self) -> int:
        longest = self._job.longest_block if self._svrg is None else self._svrg.settings.snapshot_every
        if self._snapshot is None:  # nothing is gained by holding more than one draw
            return min(longest, max(self._rows_per_draw // self._job.batch_size, 1))
        return longest

    def _start_block(self, length: int) -> None:
        batch_size = self._job.batch_size
        addresses = [param.data_ptr() for param in self.model.q_net_target.parameters()]
        if addresses != self._target_addresses:
            self._target, self._target_addresses = q_passes(self.model.q_net_target), addresses
        self.online.set_training_mode(False)
        per_draw = max(self._rows_per_draw // batch_size, 1)
        for start in range(0, length, per_draw):
            self._block.extend(self._draw(min(per_draw, length - start) * batch_size, batch_size).split(batch_size))
        if self._snapshot is not None:
            self._take_snapshot(length, batch_size)

    def _take_snapshot(self, length: int, batch_size: int) -> None:
        assert self._snapshot is not None and self._svrg is not None
        batches, shared_error = snapshot_size(self._svrg.settings, batch_size, row_cost(self._values), length)
        size = batches * batch_size
        pytorch.copy_all(list(self._snapshot.module.parameters()), list(self.online.module.parameters()))
        # Under batch norm a row's gradient depends on the size of its batch.
        per_pass = batch_size if self.model.batch_norm_stats else self._rows_per_pass
        per_draw = max(self._rows_per_draw // per_pass, 1) * per_pass
        self._mean_gradient.zero_()
        for start in range(0, size, per_draw):
            for rows in self._draw(min(per_draw, size - start), size).split(per_pass):
                _differentiate(self._snapshot, rows)
                self._mean_gradient += self._snapshot_gradient
        self._batches_in_mean.fill_(batches)
        self.stepper.variance.new_snapshot(shared_error)

    def _draw(self, count: int, rows_in_mean: int) -> Rows:
        model, buffer = self.model, self._job.buffer
        assert isinstance(model.action_space, spaces.Discrete)
        sample = buffer.sample(count, env=model.get_vec_normalize_env())
        parts = _split(sample.next_observations, self._rows_per_pass)
        targets = td.td_targets(
            sample.rewards,
            sample.dones,
            self._job.gamma if sample.discounts is None else sample.discounts,
            torch.cat([self._target.values(part) for part in parts]),
            torch.cat([self.online.values(part) for part in parts]) if self._job.double_q else None,
        )
        weights = td.action_mask(sample.actions, int(model.action_space.n)).div_(rows_in_mean)
        rows = Rows(sample.observations, targets.float(), weights)
        if type(buffer) in _SHUFFLED_BUFFERS:
            return rows
        # HER, for one, returns its real rows first and the relabelled ones after.
        return rows.take(torch.as_tensor(np.random.permutation(len(targets)), device=model.device))

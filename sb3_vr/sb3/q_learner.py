"""SVRDQN's updates, in blocks that share one draw from the replay buffer, one target pass and one snapshot."""

import copy
import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor

from sb3_vr.core import td
from sb3_vr.core.cuda_graph import ReplayedCall
from sb3_vr.core.optimizer import SVRGOptimizer, unflatten
from sb3_vr.core.stepper import FusedStepper, make_stepper
from sb3_vr.core.svrg import OVERSAMPLING, take_noise
from sb3_vr.sb3.networks import AutogradQ, map_fields, q_passes

if TYPE_CHECKING:
    from sb3_vr.sb3.svr_dqn import SVRDQN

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


def _differentiate(network: AutogradQ, rows: Rows) -> Tensor:
    """Write the loss's gradient where ``network`` keeps it, and return the errors."""
    errors = network.forward(rows.observations) - rows.targets
    network.backward(td.huber_derivative(errors, rows.weights))
    return errors


class QLearner:
    """Holds views of a model's weights and optimizer state, so it is rebuilt when ``is_current`` turns false."""

    def __init__(self, model: "SVRDQN") -> None:
        self.model = model
        optimizer = model.policy.optimizer
        self._svrg = optimizer if isinstance(optimizer, SVRGOptimizer) else None
        self._thesis = self._svrg is not None and self._svrg.settings.rule == "thesis"
        self.stepper = make_stepper(list(model.q_net.parameters()), optimizer, fused=not self._thesis)
        self.online = q_passes(model.q_net, self.stepper.views)
        self._block: deque[Rows] = deque()
        self._block_source: tuple[Any, ...] = ()
        self._collecting, self._calls_at_last_update = False, model._n_calls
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
        values = get_flattened_obs_dim(model.observation_space)
        self._rows_per_draw = max(_VALUES_PER_DRAW[kind] // values, 1)
        self._rows_per_pass = int(np.clip(_VALUES_PER_PASS[kind] // values, 32, _MAX_ROWS_PER_PASS[kind]))
        self._replayed: dict[tuple[Any, ...], ReplayedCall] = {}
        # A custom network may branch on values or wait for the device, which a captured graph cannot replay.
        self._replayable = (
            model.device.type == "cuda"
            and isinstance(self.stepper, FusedStepper)
            and isinstance(model.observation_space, spaces.Box)
            and all(
                type(module).__module__.startswith(("torch.nn.", "stable_baselines3.", "sb3_vr."))
                and not module._forward_hooks
                for module in model.q_net.modules()
            )
        )

    def is_current(self) -> bool:
        return self.online.module is self.model.q_net and self.stepper.serves(self.model.policy.optimizer)

    def discard_block(self) -> None:
        self._block.clear()

    def train(self, updates: int, batch_size: int) -> float:
        """Make ``updates`` updates, and return their mean loss."""
        if not updates:
            return math.nan
        model = self.model
        source = (model.replay_buffer, batch_size, model.gamma, model.double_q)
        # Without env steps in between, the caller is the user, who may have changed the buffer or the target.
        self._collecting = model._n_calls != self._calls_at_last_update
        if source != self._block_source or not self._collecting:
            self._block.clear()
        self._block_source, self._calls_at_last_update = source, model._n_calls
        update = self._thesis_update if self._thesis else self._replayed_update if self._replayable else self._update
        losses = []
        self.stepper.begin()
        try:
            for done in range(updates):
                if not self._block:
                    self._start_block(self._block_length(updates, updates - done, batch_size), batch_size)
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

        def closure(part: Rows) -> Callable[[], Tensor]:
            def evaluate() -> Tensor:
                errors = _differentiate(self.online, part)
                self.stepper.publish_gradient(self.model.max_grad_norm)
                return errors

            return evaluate

        size, inner_size = len(rows.targets), self.model.inner_batch_size
        errors = self._svrg.snapshot(closure(rows))
        self._svrg.variance.new_snapshot(inner_size / size)
        try:
            for indices in np.random.randint(size, size=(self._svrg.settings.inner_steps, inner_size)):
                part = rows.take(torch.as_tensor(indices, device=self.model.device))
                self._svrg.step(closure(part._replace(weights=part.weights * (size / inner_size))))
        except BaseException:
            self._svrg.abandon_inner_loop()
            raise
        return td.huber_loss(errors, rows.weights)

    def _block_length(self, updates_per_call: int, left_in_call: int, batch_size: int) -> int:
        """A block may run on into later calls of ``train``, but never past a target update.

        It cannot hold the transitions collected meanwhile, so it stops before those are a twentieth of the buffer.
        """
        model = self.model
        steps_per_call = model.steps_between_updates()
        later_calls = 0
        if steps_per_call is not None and self._collecting:
            assert model.replay_buffer is not None
            steps_ahead = min(model.steps_to_target_update() - 1, model.replay_buffer.size() // 20)
            later_calls = steps_ahead // steps_per_call
        longest = model.snapshot_every if self._svrg is None else self._svrg.settings.snapshot_every
        if self._snapshot is None:  # nothing is gained by holding more than one draw
            longest = min(longest, max(self._rows_per_draw // batch_size, 1))
        return min(longest, left_in_call + later_calls * updates_per_call)

    def _start_block(self, length: int, batch_size: int) -> None:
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
        settings = self._svrg.settings
        # A block cut short takes a smaller snapshot, so that an update always costs the same.
        full_size = settings.snapshot_rows(batch_size, OVERSAMPLING * settings.snapshot_every * batch_size)
        size = max(-(-full_size * length // (settings.snapshot_every * batch_size)), 2) * batch_size
        with torch.no_grad():
            torch._foreach_copy_(list(self._snapshot.module.parameters()), list(self.online.module.parameters()))
        # Under batch norm a row's gradient depends on the size of its batch.
        per_pass = batch_size if self.model.batch_norm_stats else self._rows_per_pass
        per_draw = max(self._rows_per_draw // per_pass, 1) * per_pass
        self._mean_gradient.zero_()
        for start in range(0, size, per_draw):
            for rows in self._draw(min(per_draw, size - start), size).split(per_pass):
                _differentiate(self._snapshot, rows)
                self._mean_gradient += self._snapshot_gradient
        self._batches_in_mean.fill_(size / batch_size)
        self.stepper.variance.new_snapshot(1 / (size / batch_size + length / 2))

    def _draw(self, count: int, rows_in_mean: int) -> Rows:
        model, buffer = self.model, self.model.replay_buffer
        assert buffer is not None and isinstance(model.action_space, spaces.Discrete)
        sample = buffer.sample(count, env=model._vec_normalize_env)
        parts = _split(sample.next_observations, self._rows_per_pass)
        targets = td.td_targets(
            sample.rewards,
            sample.dones,
            model.gamma if sample.discounts is None else sample.discounts,
            torch.cat([self._target.values(part) for part in parts]),
            torch.cat([self.online.values(part) for part in parts]) if model.double_q else None,
        )
        weights = td.action_mask(sample.actions, int(model.action_space.n)).div_(rows_in_mean)
        rows = Rows(sample.observations, targets.float(), weights)
        if type(buffer) in _SHUFFLED_BUFFERS:
            return rows
        # HER, for one, returns its real rows first and the relabelled ones after.
        return rows.take(torch.as_tensor(np.random.permutation(len(targets)), device=model.device))

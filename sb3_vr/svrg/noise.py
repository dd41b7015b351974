"""The SVRG noise of the minibatch that a stock ``train()`` is working on, from a replay buffer or a rollout."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import Tensor
from torch.optim import Optimizer

from sb3_vr.common.randomness import (
    random_streams_kept,
    seed_random_streams,
    set_torch_random_state,
    torch_random_state,
)
from sb3_vr.hosts import sb3
from sb3_vr.svrg.buffers import SealedBuffer, TappedBuffer, bystander, draws_any_number
from sb3_vr.svrg.optimizer import SVRGOptimizer
from sb3_vr.svrg.rule import take_noise
from sb3_vr.svrg.shadow import Shadow
from sb3_vr.svrg.snapshot_size import CHEAP_VALUES, row_cost, snapshot_size

_MAX_ROWS_PER_PASS = 2048
# An epoch's gradients at the snapshot are kept up to this many values, and computed again beyond it.
KEPT_GRADIENT_VALUES = 2**24


class CannotServeError(RuntimeError):
    def __init__(self, model: BaseAlgorithm, reason: str) -> None:
        super().__init__(
            f"SVRGAdam cannot serve {type(model).__name__}: {reason}. Use torch.optim.Adam, or call the optimizer's "
            "snapshot(closure) and step(closure) from your own train()."
        )


class NoiseSource:
    """Watches one buffer. ``noise(optimizer)`` is a flat vector over all of that optimizer's parameters."""

    buffer_name: str

    def __init__(self, model: BaseAlgorithm, optimizers: Sequence[SVRGOptimizer]) -> None:
        self.model = model
        self.optimizers = list(optimizers)
        self._shadow: Shadow | None = None
        self._buffer: Any = None
        self._readers: set[str] = set()
        self._stepped: set[Optimizer] = set()
        self._means: dict[Optimizer, Tensor] = {}

    def tap(self, buffer: Any) -> TappedBuffer:
        """What ``train()`` sees in place of ``buffer``."""
        raise NotImplementedError

    def noise(self, optimizer: SVRGOptimizer) -> Tensor | None:
        raise NotImplementedError

    @property
    def paused(self) -> bool:
        return False

    def _snapshot(self) -> Shadow:
        if self._shadow is None or not self._shadow.watch.acts_alike():
            self._shadow = Shadow(self.model, self.optimizers)
        self._shadow.take_snapshot()
        return self._shadow

    def _claim_step(self, optimizer: SVRGOptimizer, has_batch: bool, method: str) -> None:
        if not has_batch:
            raise CannotServeError(self.model, f"its train() steps on rows that are not from {method}")
        if optimizer in self._stepped:
            raise CannotServeError(self.model, f"its train() steps more than once on each result of {method}")
        self._stepped.add(optimizer)

    def _checked(self, gradients: list[Tensor], count: int) -> list[Tensor]:
        if len(gradients) < count:
            raise CannotServeError(self.model, "a second run of its train() on the same rows skipped an optimizer")
        return gradients


class ReplayNoise(NoiseSource):
    """Every ``snapshot_every`` minibatches, the mean gradient comes from a large draw of its own."""

    buffer_name = "replay_buffer"

    def __init__(self, model: BaseAlgorithm, optimizers: Sequence[SVRGOptimizer]) -> None:
        super().__init__(model, optimizers)
        self._seeds = np.random.default_rng(model.seed)
        self._age = 0
        self._rows: dict[Optimizer, int] = {}
        self._batch: Any = None
        self._at_snapshot: dict[Optimizer, list[Tensor]] = {}

    def tap(self, buffer: Any) -> TappedBuffer:
        if buffer is not self._buffer:
            self._buffer, self._means = buffer, {}
        self._batch = None
        return TappedBuffer(buffer, self._readers, sample=self._sample)

    def _sample(self, batch_size: int, *args: Any, **kwargs: Any) -> Any:
        if self._batch is not None and not self._stepped:
            raise CannotServeError(self.model, "its train() calls replay_buffer.sample() twice for one update")
        self._batch = self._buffer.sample(batch_size, *args, **kwargs)
        self._batch_size, self._arguments = batch_size, (args, kwargs)
        self._random_state = torch_random_state(self.model.device)
        self._stepped, self._at_snapshot = set(), {}
        self._age += 1
        return self._batch

    @property
    def judge(self) -> SVRGOptimizer:
        """The optimizer whose variance decides on pauses: the critic's, which steps at every update."""
        critic = getattr(getattr(self.model, "critic", None), "optimizer", None)
        return critic if critic in self.optimizers else self.optimizers[0]  # type: ignore[return-value]

    @property
    def paused(self) -> bool:
        return self.judge.pauses.paused and not self.judge.pauses.review(self.judge.variance, self.judge.settings)

    def noise(self, optimizer: SVRGOptimizer) -> Tensor | None:
        self._claim_step(optimizer, self._batch is not None, "replay_buffer.sample()")
        judge = self.judge
        if not self._at_snapshot and (not self._means or self._age >= optimizer.settings.snapshot_every):
            self._means = {}
            if not judge.pauses.review(judge.variance, judge.settings):
                return None
        if not self._at_snapshot:
            with random_streams_kept(self.model.device):
                if not self._means:
                    self._take_snapshot(optimizer)
                # The actions and target noise that the live update drew.
                set_torch_random_state(self._random_state, self.model.device)
                self._at_snapshot = self._gradients(self._batch, self._batch_size)
        self._rows[optimizer] += self._batch_size
        at_snapshot = self._checked(self._at_snapshot[optimizer], 1)[0]
        return take_noise(at_snapshot, self._means[optimizer], self._batch_size / self._rows[optimizer])

    def _gradients(self, batch: Any, size: int, **attributes: Any) -> dict[Optimizer, list[Tensor]]:
        assert self._shadow is not None
        return self._shadow.gradients(
            self.optimizers,
            1,
            {"gradient_steps": 1, "batch_size": size},
            replay_buffer=SealedBuffer(self._buffer, self._readers, sample=lambda *_, **__: batch),
            **sb3.before_this_update(self.model),
            **attributes,
        )

    def _has_batch_norm(self) -> bool:
        return any("running_" in name for name, _ in self.model.policy.named_buffers())

    def _take_snapshot(self, optimizer: SVRGOptimizer) -> None:
        self._snapshot()
        cost = row_cost(get_flattened_obs_dim(self.model.observation_space), getattr(self.model, "n_quantiles", 0))
        size = snapshot_size(optimizer.settings, self._batch_size, cost)
        rows = size.batches * self._batch_size
        # Under batch norm, a row's gradient depends on the size of its batch.
        as_asked = self._has_batch_norm() or not draws_any_number(self._buffer)
        fitting = 0 if as_asked else min(CHEAP_VALUES // cost, _MAX_ROWS_PER_PASS)
        passes = -(-rows // max(fitting, self._batch_size))
        per_pass = -(-rows // passes)
        seed_random_streams(int(self._seeds.integers(2**32)), self.model.device)
        means: dict[Optimizer, Any] = dict.fromkeys(self.optimizers, 0.0)
        buffer = bystander(self._buffer)
        for _ in range(passes):
            batch = buffer.sample(per_pass, *self._arguments[0], **self._arguments[1])
            for each, gradients in self._gradients(batch, per_pass, policy_delay=1).items():
                means[each] = means[each] + self._checked(gradients, 1)[0] / passes
        for each in self.optimizers:
            each.variance.new_snapshot(size.shared_error)
        self._rows = dict.fromkeys(self.optimizers, passes * per_pass)
        self._means, self._age = means, 0


class RolloutNoise(NoiseSource):
    """Each epoch has a snapshot. Its mean gradient is that of the epoch's own minibatches.

    So the noise sums to exactly zero over the epoch, though PPO normalises advantages within each minibatch.
    """

    buffer_name = "rollout_buffer"

    def __init__(self, model: BaseAlgorithm, optimizers: Sequence[SVRGOptimizer]) -> None:
        super().__init__(model, optimizers)
        self._epoch: list[Any] = []
        self._index = 0
        self._kept: dict[Optimizer, list[Tensor]] = {}
        self._told = False

    def tap(self, buffer: Any) -> TappedBuffer:
        self._buffer, self._epoch = buffer, []
        return TappedBuffer(buffer, self._readers, get=self._get)

    def _get(self, batch_size: int | None = None) -> Iterator[Any]:
        self._epoch, self._means = list(self._buffer.get(batch_size)), {}
        for index, batch in enumerate(self._epoch):
            self._index, self._stepped = index, set()
            yield batch
        self._epoch, self._kept = [], {}

    def noise(self, optimizer: SVRGOptimizer) -> Tensor | None:
        self._claim_step(optimizer, bool(self._epoch), "rollout_buffer.get()")
        if len(self._epoch) == 1:
            if not self._told:
                self._told = True
                warnings.warn(
                    f"{type(self.model).__name__} steps on its whole rollout at once. That gradient has no minibatch "
                    "noise to remove, so SVRGAdam's result is exactly Adam's.",
                    stacklevel=2,
                )
            return None
        if not self._means:
            self._take_snapshot()
        kept = self._kept[optimizer]
        if self._index < len(kept):
            return kept[self._index] - self._means[optimizer]
        return self._gradients([self._epoch[self._index]])[optimizer][0] - self._means[optimizer]

    def _gradients(self, batches: list[Any]) -> dict[Optimizer, list[Tensor]]:
        assert self._shadow is not None

        def get(batch_size: int | None = None) -> Iterator[Any]:
            # TRPO asks for the whole rollout, for its actor, before the critic's minibatches. Any rows will do.
            return iter(self._epoch[:1] if batch_size is None else batches)

        with random_streams_kept(self.model.device):
            found = self._shadow.gradients(
                self.optimizers, len(batches), {}, rollout_buffer=SealedBuffer(self._buffer, self._readers, get=get)
            )
        return {optimizer: self._checked(gradients, len(batches)) for optimizer, gradients in found.items()}

    def _take_snapshot(self) -> None:
        self._snapshot()
        values = sum(param.numel() for optimizer in self.optimizers for param in optimizer.parameters())
        per_run = max(KEPT_GRADIENT_VALUES // values, 1)
        means: dict[Optimizer, Any] = dict.fromkeys(self.optimizers, 0.0)
        # Last run first, so that the gradients still in hand are those of the first minibatches.
        for start in reversed(range(0, len(self._epoch), per_run)):
            self._kept = self._gradients(self._epoch[start : start + per_run])
            for optimizer, gradients in self._kept.items():
                means[optimizer] = means[optimizer] + sum(gradients) / len(self._epoch)
        for optimizer in self.optimizers:
            optimizer.variance.new_snapshot(0.0)
        self._means = means

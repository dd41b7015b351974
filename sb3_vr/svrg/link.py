"""The link from SVRGAdam to one SB3 model. No class and no other model is touched."""

import warnings
from contextlib import ExitStack
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import nn
from torch.nn.utils import get_total_norm

from sb3_vr.hosts import sb3
from sb3_vr.hosts.patching import replaced
from sb3_vr.hosts.watch import NetworkWatch, Watch
from sb3_vr.svrg.noise import CannotServeError, NoiseSource, ReplayNoise, RolloutNoise
from sb3_vr.svrg.optimizer import SVRGOptimizer, unflatten
from sb3_vr.svrg.rule import SVRGSettings
from sb3_vr.svrg.shadow import UnclippedGradients, modules_of, optimizers_of


class Link:
    """Stands as the model's ``train``. During a call, it taps the buffer and serves the optimizers' bare ``step()``."""

    def __init__(self, model: BaseAlgorithm) -> None:
        self.model = model
        self.source: NoiseSource | None = None
        self._watches: tuple[Watch, NetworkWatch] | None = None
        self._networks: list[Any] = []

    @classmethod
    def attach(cls, model: BaseAlgorithm) -> None:
        if getattr(model, "runs_svrg_itself", False):
            return
        vars(model)["train"] = cls(model)
        sb3.ExcludingFromFiles(model, "train")

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, (self.model,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model = self.model
        train = type(model).train  # type: ignore[attr-defined]
        source = self._current_source()
        if source is None:
            return train(model, *args, **kwargs)
        with ExitStack() as stack:
            if not (paused := source.paused):
                stack.enter_context(replaced(model, source.buffer_name, source.tap(getattr(model, source.buffer_name))))
                self._unclipped = UnclippedGradients([p for each in source.optimizers for p in each.parameters()])
                stack.callback(self._unclipped.close)
            for optimizer in source.optimizers:
                stack.enter_context(replaced(optimizer, "host_step", self._plain_step if paused else self._step))
            result = train(model, *args, **kwargs)
        if isinstance(source, ReplayNoise):
            model.logger.record("train/svrg_paused", int(source.paused))
        actor = getattr(getattr(model, "actor", None), "optimizer", None)
        for optimizer in source.optimizers:
            for name, value in optimizer.variance.read().items():
                model.logger.record(f"train/{'actor_' * (optimizer is actor)}{name}", value)
        return result

    def _current_source(self) -> NoiseSource | None:
        """Built anew when a layer, hook or optimizer has changed, or its state, as by ``set_parameters``."""
        model = self.model
        owners = [value for value in vars(model).values() if isinstance(value, nn.Module)]
        held = [vars(each).get("optimizer") for owner in owners for each in (owner, *owner.children())]
        networks = owners + [id(getattr(optimizer, "state", None)) for optimizer in held] + held
        watches = self._watches
        if networks != self._networks or not (watches and watches[0].holds() and watches[1].learns_alike()):
            optimizers = [each for each in optimizers_of(model) if isinstance(each, SVRGOptimizer)]
            self.source = self._new_source(optimizers) if optimizers else None
            groups = [(each.param_groups, *(group["params"] for group in each.param_groups)) for each in optimizers]
            self._networks = networks
            self._watches = Watch(table for tables in groups for table in tables), NetworkWatch(modules_of(model))
        return self.source

    def _new_source(self, optimizers: list[SVRGOptimizer]) -> NoiseSource:
        if any(optimizer.settings.rule == "thesis" for optimizer in optimizers):
            raise ValueError(
                "rule='thesis' runs an inner loop of its own, which a stock train() has no room for: "
                "use SVRDQN(rule='thesis'), or leave the rule out."
            )
        if isinstance(self.model, OffPolicyAlgorithm):
            return ReplayNoise(self.model, optimizers)
        if isinstance(self.model, OnPolicyAlgorithm):
            settings = optimizers[0].settings
            if settings.snapshot_size is not None or settings.snapshot_every != SVRGSettings.snapshot_every:
                warnings.warn(
                    f"snapshot_size and snapshot_every have no effect on {type(self.model).__name__}, which takes a "
                    "snapshot of its whole rollout at each epoch: leave them out.",
                    stacklevel=2,
                )
            return RolloutNoise(self.model, optimizers)
        raise CannotServeError(self.model, "it has neither a replay buffer nor a rollout buffer")

    def _plain_step(self, optimizer: SVRGOptimizer) -> None:
        optimizer.plain_step()
        if optimizer.pauses.paused:  # a pause that ends lasts to the end of the call
            optimizer.pauses.count(1, optimizer.variance)

    def _step(self, optimizer: SVRGOptimizer) -> None:
        assert self.source is not None
        params = optimizer.parameters()
        noise = self.source.noise(optimizer)
        if self.source.paused:
            return self._plain_step(optimizer)
        optimizer.pauses.count(1, optimizer.variance)
        if noise is None:
            return optimizer.corrected_step({})
        clipped = {param: param.grad for param in params if param.grad is not None}
        before = get_total_norm([self._unclipped.by_param.get(param, gradient) for param, gradient in clipped.items()])
        factor = (get_total_norm(list(clipped.values())) / before).nan_to_num_(1.0)
        optimizer.corrected_step(dict(zip(params, unflatten(noise, params), strict=True)), factor)

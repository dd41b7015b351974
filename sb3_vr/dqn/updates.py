"""Two ways to differentiate and step a Q-network: DQN's own calls, and fast ones for a model that is shown plain."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from torch import Tensor

from sb3_vr.common.features import map_fields
from sb3_vr.common.randomness import torch_streams_kept
from sb3_vr.common.values import Values
from sb3_vr.dqn import td
from sb3_vr.dqn.networks import AutogradQ, DenseQ, q_passes
from sb3_vr.fast.model import BACKEND, SWITCHED_OFF
from sb3_vr.fast.stepper import FusedStepper, clip_factor, make_stepper
from sb3_vr.hosts import pytorch
from sb3_vr.hosts.watch import NetworkWatch, network_alteration
from sb3_vr.svrg.optimizer import SVRGOptimizer, flatten, unflatten
from sb3_vr.svrg.rule import NonFiniteGradientError, VarianceMeter


def split(observations: Any, size: int) -> list[Any]:
    parts = map_fields(lambda rows: [rows[start : start + size] for start in range(0, len(rows), size)], observations)
    if isinstance(parts, dict):
        return [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]
    return list(parts)


class Rows(NamedTuple):
    observations: Any
    targets: Values  # (n, 1)
    weights: Values  # (n, A): the taken action's share in the loss, zero for the others

    def split(self, size: int) -> list[Rows]:
        return [Rows(*parts) for parts in zip(*(split(field, size) for field in self), strict=True)]

    def map(self, function: Callable[[Values], Values]) -> Rows:
        return Rows(*(map_fields(function, field) for field in self))

    def take(self, indices: np.ndarray) -> Rows:
        return self.map(lambda rows: rows[indices])


@torch.no_grad()
def decay_weights(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """As AdamW does."""
    for group in optimizer.param_groups:
        for param in group["params"]:
            if param.requires_grad:
                param.mul_(1 - rate * float(group["lr"]))


def why_not_fast(model: Any) -> str | None:
    policy = model.policy
    if BACKEND("backend", model.backend) == "torch":
        return SWITCHED_OFF
    if model.q_net is not policy.q_net or model.q_net_target is not policy.q_net_target:
        return "q_net is not the policy's"
    return network_alteration(policy, list(model.q_net.parameters()), policy.optimizer)


class TorchUpdate:
    """Reads the model afresh at each call, so it serves every network, hook and optimizer."""

    path, replayable = "torch", False

    def __init__(self, model: DQN, reason: str) -> None:
        self.model, self.reason = model, reason
        self.optimizer = optimizer = model.policy.optimizer
        self.svrg = optimizer if isinstance(optimizer, SVRGOptimizer) else None
        self.settings = self.svrg.settings if self.svrg else None
        self.variance = self.svrg.variance if self.svrg else VarianceMeter()
        self._params = self._trained()

    def _trained(self) -> list[Tensor]:
        return [param for param in self.model.q_net.parameters() if param.requires_grad]

    def _same_optimizer(self) -> bool:
        return self.model.policy.optimizer is self.optimizer and (self.svrg and self.svrg.settings) is self.settings

    def is_current(self) -> bool:
        same_weights = list(map(id, self._trained())) == list(map(id, self._params))
        return same_weights and self._same_optimizer() and why_not_fast(self.model) == self.reason

    def greedy(self) -> Any:
        """A function from observations to actions, where there is a faster one than ``predict``."""
        return None

    def native(self, tensor: Tensor) -> Values:
        """The same memory, of the kind that the passes below take rows in, and give errors and gradients in."""
        return tensor

    def begin(self) -> None:
        self.model.policy.set_training_mode(True)

    def measure(self) -> None:
        """Call after a step, to feed ``variance``."""

    def finish(self) -> None:
        """Call after a run of steps."""

    @torch.no_grad()
    def target_values(self, observations: Any) -> Tensor:
        return self.model.q_net_target(observations)

    @torch.no_grad()
    def online_values(self, observations: Any) -> Tensor:
        """As in acting, so with no dropout and no trace in batch statistics."""
        self.model.policy.set_training_mode(False)
        values = self.model.q_net(observations)
        self.model.policy.set_training_mode(True)
        return values

    def keep_weights(self) -> None:
        live = [*self.model.q_net.parameters(), *self.model.q_net.buffers()]
        self._kept = [(tensor, tensor.detach().clone()) for tensor in live]

    @contextmanager
    def _at_kept_weights(self) -> Iterator[None]:
        """The live network runs on them. A copy would miss whatever holds on to that one, such as a closure."""
        current = [tensor.data for tensor, _ in self._kept]
        try:
            for tensor, kept in self._kept:
                tensor.data = kept
            yield
        finally:
            for (tensor, _), data in zip(self._kept, current, strict=True):
                tensor.data = data

    def gradient_at_snapshot(self, rows: Rows) -> Values:
        """Flat. The live pass that follows draws the same dropout."""
        with self._at_kept_weights(), torch_streams_kept(self.model.device):
            values = self.model.q_net(rows.observations)
            delta = td.huber_derivative(values.detach() - rows.targets, rows.weights)
            return flatten(torch.autograd.grad(values, self._params, delta, materialize_grads=True))

    def _backward(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Leave the clipped gradient in each ``grad``. Returns the errors and the clip's factor."""
        values = self.model.q_net(rows.observations)
        errors = values.detach() - rows.targets
        self.optimizer.zero_grad()
        values.backward(td.huber_derivative(errors, rows.weights))
        norm = torch.nn.utils.clip_grad_norm_(self.model.policy.parameters(), self.model.max_grad_norm)
        if not norm.isfinite():
            raise NonFiniteGradientError
        return errors, clip_factor(norm, self.model.max_grad_norm)

    def publish_gradient(self, rows: Rows) -> Values:
        """For an optimizer's closure. Returns the errors."""
        return self._backward(rows)[0]

    def step(self, rows: Rows, noise: Values) -> Values:
        """Returns the errors before the step."""
        errors, factor = self._backward(rows)
        if self.svrg is not None:
            by_param = {} if noise is None else dict(zip(self._params, unflatten(noise, self._params), strict=True))
            self.svrg.step_with(by_param, factor)
        else:
            self.optimizer.step()
            gradient = flatten([param.grad for param in self._params if param.grad is not None] or [errors[:0]])
            self.variance.observe(gradient, gradient, 0.0)
        return errors


def _differentiate(network: AutogradQ, rows: Rows) -> Values:
    """Write the loss's gradient where ``network`` keeps it, and return the errors."""
    network.set_training_mode(True)
    errors = network.forward(rows.observations) - rows.targets
    network.backward(td.huber_derivative(errors, rows.weights))
    return errors


class FastUpdate(TorchUpdate):
    """Holds views of the model's weights and optimizer state."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, "the model is plain")
        thesis = self.settings is not None and self.settings.rule == "thesis"
        self._stepper = stepper = make_stepper(self._params, self.optimizer, fused=not thesis)
        self.variance = stepper.variance
        self._online, self._target = q_passes(model.q_net, stepper.views), q_passes(model.q_net_target)
        self._snapshot: AutogradQ | None = None
        self._snapshot_gradient = self.native(torch.zeros_like(stepper.gradient))
        fused = isinstance(stepper, FusedStepper)
        is_box = isinstance(model.observation_space, spaces.Box)
        self.replayable = fused and is_box and model.device.type == "cuda" and pytorch.has_fused_adam()
        self.path = "numpy" if isinstance(self._online, DenseQ) else "cuda graph" if self.replayable else "autograd"
        modules = list(model.policy.modules())
        self._watch, self._parts = NetworkWatch(modules, modules), self._parts_now()
        acting = list(model.q_net.modules())
        self._acting_watch = NetworkWatch(acting, [model.policy, *acting])

    def _parts_now(self) -> tuple[Any, ...]:
        model: Any = self.model
        return model.policy, model.q_net, model.q_net_target, model.backend

    def is_current(self) -> bool:
        same_networks = self._parts == self._parts_now() and self._watch.learns_alike()
        return same_networks and self._same_optimizer() and self._stepper.serves(self.optimizer)

    def greedy(self) -> Any:
        return self._online.greedy if self._parts == self._parts_now() and self._acting_watch.acts_alike() else None

    def native(self, tensor: Tensor) -> Values:
        return self._online.native(tensor)

    def begin(self) -> None:
        self._stepper.begin()

    def measure(self) -> None:
        self._stepper.measure()

    def finish(self) -> None:
        self._stepper.finish()

    def target_values(self, observations: Any) -> Tensor:
        return self._target.values(observations)

    def online_values(self, observations: Any) -> Tensor:
        self._online.set_training_mode(False)
        return self._online.values(observations)

    def keep_weights(self) -> None:
        if self._snapshot is None:
            views = unflatten(torch.as_tensor(self._snapshot_gradient), self._stepper.views)
            self._snapshot = q_passes(copy.deepcopy(self.model.q_net), views)
        pytorch.copy_all(self._snapshot.params, self._params)

    def gradient_at_snapshot(self, rows: Rows) -> Values:
        assert self._snapshot is not None
        _differentiate(self._snapshot, rows)
        return self._snapshot_gradient

    def publish_gradient(self, rows: Rows) -> Values:
        errors = _differentiate(self._online, rows)
        self._stepper.publish_gradient(self.model.max_grad_norm)
        return errors

    def step(self, rows: Rows, noise: Values) -> Values:
        errors = _differentiate(self._online, rows)
        self._stepper.step(self.model.max_grad_norm, noise)
        return errors

"""Clip one flat gradient vector and step on it: in a single fused call for Adam and SVRGAdam."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from sb3_vr.common.values import Values
from sb3_vr.hosts import pytorch
from sb3_vr.hosts.watch import Watch, alteration
from sb3_vr.svrg import rule
from sb3_vr.svrg.optimizer import SVRGOptimizer, flatten, unflatten
from sb3_vr.svrg.rule import NonFiniteGradientError, VarianceMeter


def clip_factor(norm: Tensor, max_norm: float) -> Tensor:
    """As ``torch.nn.utils.clip_grad_norm_`` has it."""
    return (max_norm / (norm + 1e-6)).clamp_(max=1.0)


class Stepper:
    """Hands ``gradient`` to any torch optimizer. A network writes into ``gradient``, through ``views``."""

    def __init__(self, params: Sequence[Tensor], optimizer: Optimizer) -> None:
        self.params = list(params)
        self.optimizer = optimizer
        self.gradient = torch.zeros_like(flatten(self.params))
        parts = self.gradient.split([param.numel() for param in self.params])
        self.views = [part.view_as(param) for part, param in zip(parts, self.params, strict=True)]
        self.variance = optimizer.variance if isinstance(optimizer, SVRGOptimizer) else VarianceMeter()
        self._watch_optimizer()

    def _tables(self) -> list[Any]:
        groups = self.optimizer.param_groups
        return [vars(self.optimizer), groups, *(group["params"] for group in groups)]

    def _watch_optimizer(self) -> None:
        self._watch = Watch(self._tables())

    def serves(self, optimizer: Optimizer) -> bool:
        """False once the optimizer, or anything in it that this relies on, has been replaced."""
        return optimizer is self.optimizer and self._watch.holds()

    def publish_gradient(self, max_norm: float) -> Tensor:
        """Clip the gradient and set it as each ``param.grad``. Returns the clip's factor."""
        norm = torch.linalg.vector_norm(self.gradient)
        if not norm.isfinite():
            raise NonFiniteGradientError
        factor = clip_factor(norm, max_norm)
        self.optimizer.zero_grad()
        for param, gradient in zip(self.params, unflatten(self.gradient * factor, self.params), strict=True):
            param.grad = gradient
        return factor

    def step(self, max_norm: float, noise: Values = None) -> None:
        factor = self.publish_gradient(max_norm)
        if isinstance(self.optimizer, SVRGOptimizer):
            parts = [] if noise is None else unflatten(torch.as_tensor(noise), self.params)
            self.optimizer.step_with(dict(zip(self.params, parts, strict=False)), factor)
        else:
            self.optimizer.step()
            self.variance.observe(self.gradient, self.gradient, 0.0)

    def begin(self) -> None:
        """Call before a run of steps."""

    def measure(self) -> None:
        """Call after a step, to feed ``variance``."""

    def finish(self) -> None:
        """Call after a run of steps."""


class FusedStepper(Stepper):
    """Moves the weights and Adam's moments into one vector each; the model and optimizer keep views of them.

    On a GPU nothing in ``step`` waits for the device: a non-finite gradient switches off this and every later
    step, and ``finish`` raises.
    """

    def __init__(self, params: Sequence[Tensor], optimizer: Optimizer) -> None:
        super().__init__(params, optimizer)
        self._correction = optimizer.settings.correction if isinstance(optimizer, SVRGOptimizer) else None
        self._weights = flatten([param.detach() for param in self.params])
        for param, view in zip(self.params, unflatten(self._weights, self.params), strict=True):
            param.data = view
        for param, gradient in zip(self.params, self.views, strict=True):
            param.grad = gradient  # for callbacks that watch it
        states = [optimizer.state.get(param, {}) for param in self.params]
        self._moments = {
            name: flatten([s.get(name, torch.zeros_like(p)) for s, p in zip(states, self.params, strict=True)])
            for name in ("exp_avg", "exp_avg_sq")
        }
        # One tensor, so that one transfer reads both.
        self._status = self._weights.new_tensor([float(states[0].get("step", 0)), 0.0])
        self._count, self._failed = self._status.unbind()
        # Adam counts for each parameter apart, on the CPU.
        self._counts = torch.full((len(self.params),), float(self._count))
        self._published = False
        self._on_cpu = self._weights.device.type == "cpu"
        self._lr = self._weights.new_zeros(())
        self._on_device = (0.0, float(self._count))  # the step size and count, as last written or read
        self._last: tuple[Tensor, Values] = (self.gradient, 0.0)
        own = self.gradient, self._moments["exp_avg_sq"], self._status
        self._native: list[Values] = [tensor.numpy() if self._on_cpu else tensor for tensor in own]

    def _tables(self) -> list[Any]:
        optimizer = self.optimizer
        state = [optimizer.state, *optimizer.state.values()]
        return [*super()._tables(), *optimizer.param_groups, *state, *pytorch.hook_tables(optimizer)]

    def serves(self, optimizer: Optimizer) -> bool:
        # A step of the user's own may have counted for some weights alone.
        return super().serves(optimizer) and len(set(self._counts.tolist())) == 1

    @staticmethod
    def fits(params: Sequence[Tensor], optimizer: Optimizer) -> bool:
        group = optimizer.param_groups[0]
        return (
            (type(optimizer) is torch.optim.Adam or isinstance(optimizer, SVRGOptimizer))
            and alteration([optimizer]) is None
            and len(optimizer.param_groups) == 1
            and not any(group.get(name) for name in ("weight_decay", "amsgrad", "maximize", "fused", "capturable"))
            and all(p.dtype == torch.float32 and p.device == params[0].device for p in params)
            and params[0].device.type in ("cpu", "cuda")
            and len({float(optimizer.state.get(p, {}).get("step", 0)) for p in params}) == 1
        )

    def begin(self) -> None:
        wanted = (float(self.optimizer.param_groups[0]["lr"]), self._counts.tolist()[0])
        for tensor, value, held in zip((self._lr, self._count), wanted, self._on_device, strict=True):
            if value != held:
                tensor.fill_(value)
        self._on_device = wanted

    def step(self, max_norm: float, noise: Values = None) -> None:
        group = self.optimizer.param_groups[0]
        gradient, second_moment, status = self._native
        corrected, weight, vectors = gradient, 0.0, [gradient]
        if noise is not None:
            noise = np.asarray(noise) if self._on_cpu else noise
            weight = rule.correction_weight(gradient, noise, self._correction)
            vectors.append(corrected := rule.corrected_gradient(gradient, noise, weight))
        square_norm = gradient.dot(gradient)
        check = square_norm if noise is None else corrected.dot(corrected)
        if self._on_cpu:
            if not math.isfinite(check):
                raise NonFiniteGradientError
            if (factor := max_norm / (math.sqrt(square_norm) + 1e-6)) < 1.0:
                for vector in vectors:
                    vector *= factor
            status[0] += 1
        else:
            self._failed.masked_fill_(~check.isfinite(), 1.0)
            for vector in vectors:
                vector.mul_(clip_factor(square_norm.sqrt(), max_norm)).masked_fill_(self._failed > 0, 0.0)
            self._count += 1 - self._failed
        if noise is not None:
            rule.lift_second_moment(second_moment, gradient, corrected, group["betas"][1])
        self._last = self.gradient if noise is None else torch.as_tensor(corrected), weight
        lr, skip = (float(group["lr"]), None) if self._on_cpu else (self._lr, self._failed)
        pytorch.adam_step((self._weights, self._last[0], *self._moments.values()), self._count, lr, group, skip)

    def measure(self) -> None:
        self.variance.observe(self.gradient, *self._last)

    def finish(self) -> None:
        count, failed = self._status.tolist()
        self._on_device = (self._on_device[0], count)
        self._counts.fill_(count)
        if count and not self._published:
            self._publish_state()
        if failed:
            self._failed.zero_()
            raise NonFiniteGradientError

    def _publish_state(self) -> None:
        moments = {name: unflatten(vector, self.params) for name, vector in self._moments.items()}
        for index, param in enumerate(self.params):
            self.optimizer.state[param].update({name: views[index] for name, views in moments.items()})
            self.optimizer.state[param]["step"] = self._counts[index]
        self._published = True
        self._watch_optimizer()


def make_stepper(params: Sequence[Tensor], optimizer: Optimizer, fused: bool = True) -> Stepper:
    """The fused stepper where it gives the optimizer's own result, else the plain one."""
    return (FusedStepper if fused and FusedStepper.fits(params, optimizer) else Stepper)(params, optimizer)

"""SVRG with Adam as a torch optimizer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from sb3_vr.common import checks
from sb3_vr.common.randomness import torch_streams_kept
from sb3_vr.hosts import pytorch
from sb3_vr.hosts.patching import replaced
from sb3_vr.svrg import rule
from sb3_vr.svrg.pauses import Pauses
from sb3_vr.svrg.rule import NonFiniteGradientError, SVRGSettings, VarianceMeter

Closure = Callable[[], Any]

ADAM_DEFAULTS: dict[str, Any] = {
    "betas": (0.9, 0.999),
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
    "decoupled_weight_decay": False,
    "foreach": None,
    "fused": None,
}


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """One real vector on the first tensor's device, in at least single precision."""
    parts = [(torch.view_as_real(t) if t.is_complex() else t).reshape(-1).to(tensors[0].device) for t in tensors]
    vector = torch.cat(parts)
    return vector.to(torch.promote_types(vector.dtype, torch.float32))


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of :func:`flatten`."""
    reals = [torch.view_as_real(t) if t.is_complex() else t for t in like]
    parts = vector.split([real.numel() for real in reals])
    shaped = [part.view_as(real).to(real) for part, real in zip(parts, reals, strict=True)]
    return [torch.complex(*s.unbind(-1)) if t.is_complex() else s for s, t in zip(shaped, like, strict=True)]


def _checked_group(group: dict[str, Any]) -> dict[str, Any]:
    """Plain Python numbers: NumPy's would save, and then fail to load with ``weights_only=True``."""
    betas = group["betas"]
    if not hasattr(betas, "__len__") or len(betas) != 2:
        raise ValueError(f"betas={betas!r} is not valid: give two numbers, such as (0.9, 0.999).")
    almost_one = 1 - 1e-12
    return {
        "lr": group["lr"] if isinstance(group["lr"], Tensor) else checks.number("lr", group["lr"]),
        "betas": (
            checks.number("betas[0]", betas[0], 0, almost_one),
            checks.number("betas[1]", betas[1], 0, almost_one, above=True),
        ),
        **{name: checks.number(name, group[name]) for name in ("eps", "weight_decay")},
        **{name: checks.flag(name, group[name]) for name in ("amsgrad", "maximize", "decoupled_weight_decay")},
    }


class SVRGOptimizer(torch.optim.Optimizer):
    """Adam on variance-reduced gradients. Its state has Adam's layout, so each loads the other's.

    Call ``snapshot(closure)`` with a closure over many rows, then ``step(closure)`` for each minibatch.

    :param params: parameters, or param groups
    :param lr: Adam's step size
    :param settings: those of ``torch.optim.Adam`` in ``ADAM_DEFAULTS``, and those of :class:`SVRGSettings`
    """

    # Set by a host that can re-evaluate its own loss, while it trains. It serves a step() with no closure.
    host_step: Callable[[SVRGOptimizer], None] | None = None

    def __init__(self, params: Iterable[Any], lr: float | Tensor = 1e-3, **settings: Any) -> None:
        checks.known_settings(type(self).__name__, settings, [*ADAM_DEFAULTS, *SVRGSettings.names()])
        self.settings = SVRGSettings(**{name: settings.pop(name) for name in SVRGSettings.names() if name in settings})
        self.variance, self.pauses = VarianceMeter(), Pauses()
        defaults = {"lr": lr, **ADAM_DEFAULTS, **settings}
        super().__init__(params, defaults | _checked_group(defaults))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        shared = [name for name in SVRGSettings.names() if name in param_group]
        if shared:
            raise ValueError(f"{shared[0]!r} applies to the whole optimizer: pass it to the constructor, not a group.")
        super().add_param_group(param_group | _checked_group(self.defaults | param_group))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "settings": self.settings, "variance": self.variance}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.pauses = Pauses()

    def state_dict(self) -> dict[str, Any]:
        for group in self.param_groups:
            if not isinstance(group["lr"], Tensor):
                group["lr"] = float(group["lr"])  # a schedule may have written a NumPy scalar
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for state in state_dict["state"].values():
            if state and not {"exp_avg", "snapshot"} & set(state):
                raise ValueError(
                    f"This optimizer state ({', '.join(state)}) is not Adam's. Load the model with the optimizer "
                    "that trained it, then call sb3_vr.use_svrg(model)."
                )
        # Copied, or a transfer in memory would leave two optimizers writing to the same moments.
        states = {
            index: {key: value.clone() if isinstance(value, Tensor) else value for key, value in state.items()}
            for index, state in state_dict["state"].items()
        }
        groups = [self.defaults | group for group in state_dict["param_groups"]]
        super().load_state_dict({"state": states, "param_groups": groups})

    def parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    @torch.no_grad()
    def snapshot(self, closure: Closure) -> Any:
        """Keep the current weights, and the gradient that ``closure`` gives there. Returns the closure's loss.

        :param closure: computes the mean loss over many rows, calls ``backward`` and returns the loss
        """
        if self._inner_steps_taken():
            self._finish_inner_loop()
        loss = self._evaluate(closure)
        params = [param for param in self.parameters() if param.grad is not None]
        if not params:
            raise RuntimeError("The closure gave no gradients: it must compute the loss and call loss.backward().")
        self._require_finite(flatten(self._gradients(params)))
        self._drop_snapshot()
        for param, gradient in zip(params, self._gradients(params), strict=True):
            self.state[param].update(snapshot=param.clone(), snapshot_gradient=gradient.clone())
        self.variance.new_snapshot(0.0)
        return loss

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """One update. Returns the loss at the current weights.

        :param closure: as for ``snapshot``, on a minibatch; it runs twice, at the snapshot and at the current weights
        """
        if closure is None and self.host_step is not None:
            return self.host_step(self)
        if closure is None:
            raise RuntimeError(
                f"{type(self).__name__}.step() has nothing to re-evaluate: SVRG needs each minibatch's gradient at two "
                "sets of weights. In your own loop, call snapshot(closure) on many rows, then step(closure) for each "
                "minibatch. In an SB3 model, pass it as optimizer_class, or call sb3_vr.use_svrg(model) before learn()."
            )
        params = [param for param in self._snapshot_params() if param.requires_grad]
        if not params:
            raise RuntimeError(
                "There is no snapshot: call snapshot(closure), with a closure over many rows, before step(closure). "
                "The thesis rule needs a new one after every inner_steps steps."
            )
        with self._at_snapshot(params):
            self._evaluate(closure)
            pairs = zip(params, self._gradients(params), strict=True)
            noise = {param: gradient - self.state[param]["snapshot_gradient"] for param, gradient in pairs}
        loss = self._evaluate(closure)
        # A weight that this minibatch does not reach still owes its share of the mean gradient.
        for param, gradient in zip(params, self._gradients(params), strict=True):
            param.grad = gradient
        if self.settings.rule == "thesis":
            self._inner_step(noise)
        else:
            self.corrected_step(noise)
        return loss

    def step_with(self, noise: Mapping[Tensor, Tensor], clip_factor: Tensor | float) -> None:
        """:meth:`corrected_step` by way of ``step()``, so that hooks and schedulers see it."""
        with replaced(self, "host_step", lambda _: self.corrected_step(noise, clip_factor)):
            self.step()

    @torch.no_grad()
    def corrected_step(self, noise: Mapping[Tensor, Tensor], clip_factor: Tensor | float = 1.0) -> None:
        """The default rule, for a host that has found the noise itself.

        :param noise: for each parameter, the minibatch's gradient at the snapshot minus the mean gradient there
        :param clip_factor: what clipping has already multiplied ``param.grad`` by; the noise shrinks alike
        """
        params = [param for param in self.parameters() if param.grad is not None]
        if not params:
            return
        gradient = flatten(self._gradients(params))
        flat_noise = flatten([noise[p] if p in noise else torch.zeros_like(p) for p in params]).mul_(clip_factor)
        weight = rule.correction_weight(gradient, flat_noise, self.settings.correction)
        corrected = rule.corrected_gradient(gradient, flat_noise, weight)
        self._require_finite(corrected)
        self.variance.observe(gradient, corrected, weight)
        self._adam_step(dict(zip(params, unflatten(corrected, params), strict=True)), lift=True)

    @torch.no_grad()
    def plain_step(self) -> None:
        """Adam's own, for a host whose snapshots are paused."""
        params = [param for param in self.parameters() if param.grad is not None]
        gradients = self._gradients(params)
        self._require_finite(torch.nn.utils.get_total_norm(gradients).reshape(1))
        self._adam_step(dict(zip(params, gradients, strict=True)), lift=False)

    def thesis_update(self, closure_on: Callable[[Any], Closure], size: int, minibatches: np.ndarray) -> Any:
        """Algorithm 3.1 on one batch of ``size`` rows. Returns what the closure over all of them gave.

        :param closure_on: makes the closure over the rows at some indices, or over all rows for None
        :param minibatches: the indices for each inner step, (inner_steps, b)
        """
        result = self.snapshot(closure_on(None))
        self.variance.new_snapshot(minibatches.shape[1] / size)
        try:
            for indices in minibatches:
                self.step(closure_on(indices))
        finally:
            self._abandon_inner_loop()  # a finished one has left nothing to undo
        return result

    def _adam_step(self, gradients: Mapping[Tensor, Tensor], lift: bool) -> None:
        for group in self.param_groups:
            params = [param for param in group["params"] if param in gradients]
            states = [self._adam_state(param, group) for param in params]
            if lift:
                for param, state in zip(params, states, strict=True):
                    self._lift(param, gradients[param], state["exp_avg_sq"], group)
            adam(
                params,
                [gradients[param] for param in params],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [state["max_exp_avg_sq"] for state in states if group["amsgrad"]],
                [state["step"] for state in states],
                has_complex=any(param.is_complex() for param in params),
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                **{name: group[name] for name in ADAM_DEFAULTS if name != "betas"},
            )

    @staticmethod
    def _lift(param: Tensor, corrected: Tensor, second_moment: Tensor, group: dict[str, Any]) -> None:
        assert param.grad is not None
        pair = [param.grad, corrected]
        if group["weight_decay"] and not group["decoupled_weight_decay"]:
            # Adam squares the gradient with the decay in it.
            decay = -group["weight_decay"] if group["maximize"] else group["weight_decay"]
            pair = [tensor.add(param, alpha=decay) for tensor in pair]
        moment, plain, corrected = (torch.view_as_real(t) if t.is_complex() else t for t in (second_moment, *pair))
        rule.lift_second_moment(moment, plain, corrected, group["betas"][1])

    def _adam_state(self, param: Tensor, group: dict[str, Any]) -> dict[str, Any]:
        """Made on first use, since SB3 builds an optimizer before it moves the policy to its device."""
        state = self.state[param]
        if "step" not in state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=param.device if group["fused"] else "cpu")
            for name in ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]):
                state[name] = torch.zeros_like(param)
        return state

    def _inner_step(self, noise: Mapping[Tensor, Tensor]) -> None:
        """Line 10 of Algorithm 3.1. The directions are summed apart, as the displacement would lose their digits."""
        params = list(noise)
        gradient, flat_noise = flatten(self._gradients(params)), flatten(list(noise.values()))
        fixed = 1.0 if self.settings.correction is None else self.settings.correction
        weight = rule.correction_weight(gradient, flat_noise, fixed)
        corrected = rule.corrected_gradient(gradient, flat_noise, weight)
        self._require_finite(corrected)
        self.variance.observe(gradient, corrected, weight)
        taken = self._inner_steps_taken() + 1
        directions = dict(zip(params, unflatten(corrected, params), strict=True))
        for group in self.param_groups:
            for param in filter(directions.__contains__, group["params"]):
                state = self.state[param]
                state.update(inner_sum=state.get("inner_sum", 0) + directions[param], inner_steps=taken)
                param.add_(directions[param], alpha=self.settings.inner_lr * (1 if group["maximize"] else -1))
        if taken == self.settings.inner_steps:
            self._finish_inner_loop()

    def _finish_inner_loop(self) -> None:
        """Adam steps from the snapshot along (w̃ - w_m) / (η m), which is the mean inner direction."""
        directions = {p: s["inner_sum"] / s["inner_steps"] for p, s in self.state.items() if "inner_sum" in s}
        self._abandon_inner_loop()
        self._adam_step(directions, lift=False)

    @torch.no_grad()
    def _abandon_inner_loop(self) -> None:
        """Undo the thesis rule's inner steps since the snapshot, and forget the snapshot."""
        for param, state in self.state.items():
            if "inner_sum" in state:
                param.copy_(state["snapshot"])
        self._drop_snapshot()

    def _inner_steps_taken(self) -> int:
        return max((state.get("inner_steps", 0) for state in self.state.values()), default=0)

    def _snapshot_params(self) -> list[Tensor]:
        return [param for param in self.parameters() if "snapshot" in self.state.get(param, ())]

    def _drop_snapshot(self) -> None:
        for state in self.state.values():
            for key in ("snapshot", "snapshot_gradient", "inner_sum", "inner_steps"):
                state.pop(key, None)

    @contextmanager
    def _at_snapshot(self, params: list[Tensor]) -> Iterator[None]:
        """Hold the snapshot's weights, and rewind torch's generators, so both evaluations draw the same dropout."""
        current = [param.clone() for param in params]
        pytorch.copy_all(params, [self.state[param]["snapshot"] for param in params])
        try:
            with torch_streams_kept(*(param.device for param in params)):
                yield
        finally:
            pytorch.copy_all(params, current)

    def _evaluate(self, closure: Closure) -> Any:
        for param in self.parameters():
            param.grad = None
        with torch.enable_grad():
            return closure()

    @staticmethod
    def _gradients(params: Sequence[Tensor]) -> list[Tensor]:
        if any(param.grad is not None and param.grad.is_sparse for param in params):
            raise RuntimeError("SVRGAdam does not take sparse gradients: build the layer with sparse=False.")
        return [torch.zeros_like(param) if param.grad is None else param.grad for param in params]

    @staticmethod
    def _require_finite(vector: Tensor) -> None:
        if not vector.dot(vector).isfinite():
            raise NonFiniteGradientError

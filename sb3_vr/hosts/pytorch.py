"""torch's private kernels and hook tables.

A kernel is tried once against torch's public way, which serves wherever the kernel is missing or answers otherwise.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adam import adam
from torch.overrides import TorchFunctionMode

_MODULE_HOOKS: tuple[str, ...] = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_ALL_MODULES_HOOKS = [f"_global{name}" for name in _MODULE_HOOKS]
_ALL_STEPS_HOOKS = ["_global_optimizer_pre_hooks", "_global_optimizer_post_hooks"]
_GRADIENT_HOOKS = {
    "_backward_hooks": "register_hook",
    "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook",
}
_UNKNOWN = {"a hook": "may be where we do not look"}


def _agrees(private: Callable[..., Any], public: Callable[..., Any], trial: Callable[[Any], Tensor]) -> bool:
    try:
        with torch.no_grad():
            return torch.allclose(trial(private), trial(public), atol=1e-6)
    except AttributeError, RuntimeError, TypeError:
        return False


def _ramp(*shape: int) -> Tensor:
    return torch.linspace(-1, 2, torch.Size(shape).numel(), dtype=torch.float32, device="cpu").view(shape)


def _fused_adam(vectors: Sequence[Tensor], count: Tensor, lr: Any, group: dict[str, Any], skip: Tensor | None) -> None:
    weights, gradient, first, second = ([vector] for vector in vectors)
    beta1, beta2 = group["betas"]
    torch._fused_adam_(
        weights, gradient, first, second, [], [count], lr=lr, beta1=beta1, beta2=beta2, weight_decay=0.0,
        eps=group["eps"], amsgrad=False, maximize=False, found_inf=skip,
    )  # fmt: skip


def _public_adam(vectors: Sequence[Tensor], count: Tensor, lr: Any, group: dict[str, Any], skip: Tensor | None) -> None:
    weights, gradient, first, second = ([vector] for vector in vectors)
    beta1, beta2 = group["betas"]
    if not skip:
        adam(
            weights, gradient, first, second, [], [count.cpu() - 1], lr=float(lr), beta1=beta1, beta2=beta2,
            weight_decay=0.0, eps=group["eps"], amsgrad=False, maximize=False, foreach=False,
        )  # fmt: skip


@cache
def has_fused_adam() -> bool:
    def trial(step: Callable[..., None]) -> Tensor:
        vectors = _ramp(4, 3)
        step(vectors.unbind(), _ramp(2)[1], 0.1, {"betas": (0.8, 0.9), "eps": 0.01}, None)
        return vectors

    return _agrees(_fused_adam, _public_adam, trial)


def adam_step(vectors: Sequence[Tensor], count: Tensor, lr: Any, group: dict[str, Any], skip: Tensor | None) -> None:
    """Adam's step number ``count``, in place, unless ``skip`` holds 1.

    :param vectors: the weights, the gradient, and the first and second moments
    :param group: holds ``betas`` and ``eps``
    """
    (_fused_adam if has_fused_adam() else _public_adam)(vectors, count, lr, group, skip)


def _onednn_layer(rows: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    # oneDNN follows torch's thread count, and uses AVX-512 on every maker's processors, which MKL does not.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, activation, [], "")


def _public_layer(rows: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    out = nn.functional.linear(rows, weight, bias)
    return out if activation == "none" else getattr(torch, activation)(out)


@cache
def has_onednn_layer() -> bool:
    def trial(apply: Callable[..., Tensor]) -> Tensor:
        return torch.stack([apply(_ramp(2, 3), _ramp(3, 4).T, _ramp(4), name) for name in ("none", "relu", "tanh")])

    return _agrees(_onednn_layer, _public_layer, trial)


def layer(rows: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    """``activation(rows @ weight.T + bias)`` on the CPU, where that is ``"none"``, ``"relu"`` or ``"tanh"``."""
    return (_onednn_layer if has_onednn_layer() else _public_layer)(rows, weight, bias, activation)


def _foreach_copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    torch._foreach_copy_(list(targets), list(sources))


def _public_copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


@cache
def has_foreach_copy() -> bool:
    def trial(copy: Callable[..., None]) -> Tensor:
        table = _ramp(2, 3)
        copy([table[0]], [table[1]])
        return table

    return _agrees(_foreach_copy, _public_copy, trial)


@torch.no_grad()
def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """``copy_`` for each pair, in one launch on a GPU."""
    if targets:
        (_foreach_copy if has_foreach_copy() else _public_copy)(targets, sources)


def hook_tables(owner: nn.Module | Optimizer) -> list[dict[Any, Any]]:
    """Its own hooks, and those for all of its kind. A table that torch has moved counts as holding one."""
    if isinstance(owner, nn.Module):
        own, home, shared = _MODULE_HOOKS, "torch.nn.modules.module", _ALL_MODULES_HOOKS
    else:
        own, home, shared = _STEP_HOOKS, "torch.optim.optimizer", _ALL_STEPS_HOOKS
    places = [(owner, name) for name in own] + [(sys.modules.get(home), name) for name in shared]
    return [getattr(place, name, _UNKNOWN) for place, name in places]


def gradient_hooks(param: Tensor) -> list[tuple[str, Callable[..., Any]]]:
    """Each with the name of the method that registers it. Ours, which only look, are left out."""
    if not (param._backward_hooks or param._post_accumulate_grad_hooks):
        return []
    hooks = [(way, hook) for name, way in _GRADIENT_HOOKS.items() for hook in (getattr(param, name) or {}).values()]
    return [(way, hook) for way, hook in hooks if not str(getattr(hook, "__module__", "")).startswith("sb3_vr.")]


def has_hooks(owner: nn.Module | Optimizer | Tensor) -> bool:
    """Whether someone watches or alters it."""
    return bool(gradient_hooks(owner)) if isinstance(owner, Tensor) else any(hook_tables(owner))


def member_tables(module: nn.Module) -> list[dict[str, Any]]:
    """Where it keeps its own layers and parameters."""
    return [module._modules, module._parameters]


class DetachOnCopy(TorchFunctionMode):
    """A trained policy's distribution holds tensors with a history, which ``deepcopy`` refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))

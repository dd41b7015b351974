"""A frozen copy of an SB3 model, whose own ``train()`` gives a batch's gradients and changes nothing."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from torch import Tensor, nn
from torch.optim import Optimizer

from sb3_vr.hosts import pytorch
from sb3_vr.hosts.watch import NetworkWatch
from sb3_vr.svrg.optimizer import flatten

# One pass over the batch, with no early stop and none of TRPO's search.
_QUIET = {"verbose": 0, "n_epochs": 1, "n_critic_updates": 1, "cg_max_steps": 1, "line_search_max_iter": 0}
_UNLIMITED = ("target_kl",)


class UnclippedGradients:
    """Keeps each gradient as ``backward`` left it, since the mean of clipped gradients is not the mean gradient."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        self.by_param: dict[Tensor, Tensor] = {}
        self._handles = [p.register_post_accumulate_grad_hook(self._keep) for p in params if p.requires_grad]

    def _keep(self, param: Tensor) -> None:
        assert param.grad is not None
        self.by_param[param] = param.grad.clone()

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()


class _AllRecorded(BaseException):
    """Leaves ``train()`` once nothing more is wanted from it."""


class _Recorder:
    """Stands where an optimizer stood. ``step`` notes the gradient."""

    def __init__(self, shadow: Shadow, original: Optimizer) -> None:
        self._shadow, self._original = shadow, original
        self.params: list[Tensor] = []
        self.param_groups: list[dict[str, Any]] = [{"params": self.params, "lr": 0.0}]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for param in self.params:
            param.grad = None

    def step(self) -> None:
        self._shadow.record(self._original, self.params)


def _members(value: Any) -> list[Any]:
    """``value`` itself, or its items if it is a container of networks, tensors or optimizers."""
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    return list(items) if items and all(isinstance(item, nn.Module | Tensor | Optimizer) for item in items) else []


def _tensors(members: list[Any]) -> list[Tensor]:
    found = [member for member in members if isinstance(member, Tensor)]
    for module in members:
        if isinstance(module, nn.Module):
            found += [*module.parameters(), *module.buffers()]
    return list({id(tensor): tensor for tensor in found}.values())


def modules_of(model: BaseAlgorithm) -> list[nn.Module]:
    members = [member for value in vars(model).values() for member in _members(value)]
    return list({module: None for member in members if isinstance(member, nn.Module) for module in member.modules()})


def optimizers_of(model: BaseAlgorithm) -> list[Optimizer]:
    members = [member for value in vars(model).values() for member in _members(value)]
    held = [value for module in modules_of(model) for value in vars(module).values()]
    return list({id(item): item for item in members + held if isinstance(item, Optimizer)}.values())


def _cut_ties(copied: nn.Module) -> None:
    """A function that stands over a method is not copied, and would lead back to the live network."""
    for name, value in list(vars(copied).items()):
        if callable(getattr(type(copied), name, None)) and getattr(value, "__self__", None) is not copied:
            del vars(copied)[name]


class Shadow:
    """:param wanted: the optimizers whose gradients :meth:`gradients` can give"""

    def __init__(self, model: BaseAlgorithm, wanted: Sequence[Optimizer]) -> None:
        self._model = model
        recorders = {optimizer: _Recorder(self, optimizer) for optimizer in optimizers_of(model)}
        copies: dict[int, Any] = {id(optimizer): recorder for optimizer, recorder in recorders.items()}
        originals = {name: value for name, value in vars(model).items() if _members(value)}
        with pytorch.DetachOnCopy():
            self._networks = copy.deepcopy(originals, copies)
        modules = modules_of(model)
        self.watch = NetworkWatch(modules, modules)
        for module in (copies[id(module)] for module in modules if id(module) in copies):
            if not type(module).__module__.startswith("torch._"):  # a compiled module makes its own forward
                _cut_ties(module)
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()  # cuDNN wants the weights in one block, and a copy scatters them
        for optimizer, recorder in recorders.items():
            params = [param for group in optimizer.param_groups for param in group["params"]]
            # An optimizer may still hold the weights of a layer that has been replaced.
            recorder.params += [copies[id(p)] if id(p) in copies else p.detach() for p in params]
        live = _tensors([member for value in originals.values() for member in _members(value)])
        self._live = [tensor for tensor in live if id(tensor) in copies]
        self._own = [copies[id(tensor)] for tensor in self._live]
        for tensor, own in zip(self._live, self._own, strict=True):
            for register, hook in pytorch.gradient_hooks(tensor) * tensor.requires_grad:
                getattr(own, register)(hook)
        self._unclipped = UnclippedGradients([param for optimizer in wanted for param in recorders[optimizer].params])
        # train() may move all that no optimizer holds: target networks, batch statistics.
        trained = {id(param) for recorder in recorders.values() for param in recorder.params}
        self._drifting = [tensor for tensor in self._own if id(tensor) not in trained]
        self._anchors = [tensor.detach().clone() for tensor in self._drifting]
        self._attributes: dict[str, Any] = {}
        self._recorded: dict[Optimizer, list[Tensor]] = {}
        self._calls = 0

    def take_snapshot(self) -> None:
        """Copy the model's weights and settings as they are now."""
        pytorch.copy_all(self._own, self._live)
        pytorch.copy_all(self._anchors, self._drifting)
        # Instance attributes that stand over methods, such as the link's, belong to the live model.
        plain = {k: v for k, v in vars(self._model).items() if not callable(getattr(type(self._model), k, None))}
        self._attributes = plain | self._networks
        self._attributes |= {name: value for name, value in _QUIET.items() if name in plain}
        self._attributes |= {name: math.inf for name in _UNLIMITED if name in plain}

    def record(self, optimizer: Optimizer, params: list[Tensor]) -> None:
        if optimizer not in self._recorded:
            return
        kept = self._unclipped.by_param
        gradient = flatten([torch.zeros_like(p) if p.grad is None else kept.get(p, p.grad) for p in params])
        self._recorded[optimizer].append(gradient)
        if all(len(gradients) >= self._calls for gradients in self._recorded.values()):
            raise _AllRecorded

    def gradients(
        self, wanted: Sequence[Optimizer], calls: int, arguments: dict[str, int], **attributes: Any
    ) -> dict[Optimizer, list[Tensor]]:
        """Run ``train(**arguments)``, and return the flat gradients of each wanted optimizer's first ``calls`` steps.

        :param attributes: set on the copy for this run; the stand-in buffer is one
        """
        twin = object.__new__(type(self._model))
        for name, value in (self._attributes | attributes).items():
            is_scratch = type(value) in (list, dict, set, deque, np.ndarray) and name not in self._networks
            vars(twin)[name] = copy.copy(value) if is_scratch else value
        twin.set_logger(Logger(None, []))
        self._recorded, self._calls = {optimizer: [] for optimizer in wanted}, calls
        try:
            with torch.enable_grad():
                twin.train(**arguments)  # type: ignore[attr-defined]
        except _AllRecorded:
            pass
        finally:
            pytorch.copy_all(self._drifting, self._anchors)
        return self._recorded

"""Whether an object is as its library made it, and whether it has changed since. A fast path must know both."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sb3_vr.hosts import pytorch

_LIBRARIES = ("torch", "stable_baselines3", "sb3_contrib", "sb3_vr")
# Where the libraries' own decorators and type aliases come from.
_DECORATORS = (
    "builtins",
    "collections",
    "contextlib",
    "functools",
    "types",
    "typing",
    "typing_extensions",
    "_py_warnings",
)
# These change in every run, and are read afresh wherever they count.
_PASSING = (
    "training",
    "lr",
    "distribution",
    "distributions",
    "weights_dist",
    "exploration_mat",
    "exploration_matrices",
    "_latent_sde",
)


def _package(value: Any) -> str:
    """Where a method was written. ``functools.wraps`` can disguise its name, but not its globals."""
    return getattr(value, "__globals__", {}).get("__name__", type(value).__module__).partition(".")[0]


def alteration(objects: Sequence[Any]) -> str | None:
    """In a few words, the first thing about these objects that is a user's own; None if there is nothing."""
    for each in objects:
        kind = type(each)
        if kind.__module__.partition(".")[0] not in _LIBRARIES or kind.__module__.startswith("torch._"):
            return f"{kind.__name__} is custom"
        if isinstance(each, nn.Module | Optimizer) and pytorch.has_hooks(each):
            return f"{kind.__name__} has a hook"
        for name in vars(each):
            if callable(getattr(kind, name, None)):
                return f"{kind.__name__}.{name} is replaced"
    for kind in {parent for each in objects for parent in type(each).__mro__}:
        for name, value in vars(kind).items():
            if callable(value) and not isinstance(value, type) and _package(value) not in _LIBRARIES + _DECORATORS:
                return f"{kind.__name__}.{name} is replaced"
    return None


def network_alteration(network: nn.Module, trained: Sequence[Tensor], optimizer: Any) -> str | None:
    """The same for a network, of which ``optimizer`` should train the parameters ``trained`` and nothing else."""
    if reason := alteration(list(network.modules())):
        return reason
    if not isinstance(optimizer, Optimizer):
        return f"{type(optimizer).__name__} is custom"
    if [id(param) for group in optimizer.param_groups for param in group["params"]] != list(map(id, trained)):
        return "the optimizer has other weights"
    if not all(param.requires_grad for param in trained):
        return "a weight is frozen"
    if any(map(pytorch.has_hooks, trained)):
        return "a weight has a hook"
    return "autocast is on" if torch.is_autocast_enabled(trained[0].device.type) else None


class Watch:
    """Tells in microseconds whether some dicts and lists still hold the very objects that they held."""

    def __init__(self, tables: Iterable[Any]) -> None:
        distinct = {id(table): table for table in tables}.values()
        self._empty, self._tables = [table for table in distinct if not table], list(filter(None, distinct))
        self._copies = list(map(copy.copy, self._tables))

    def _same(self) -> bool:
        try:
            return self._tables == self._copies  # which asks for identity first
        except RuntimeError, ValueError:  # another tensor or array, whose equality has no truth value
            return False

    def holds(self) -> bool:
        if any(self._empty):
            return False
        if self._same():
            return True
        for table, kept in zip(self._tables, self._copies, strict=True):
            if isinstance(table, dict):
                kept.update({name: table[name] for name in _PASSING if name in table})
        return self._same()


class NetworkWatch:
    """:param others: objects whose attributes count as well"""

    def __init__(self, modules: Sequence[nn.Module], others: Iterable[Any] = ()) -> None:
        tables = [table for each in modules for table in (*pytorch.member_tables(each), *pytorch.hook_tables(each))]
        self._tables = Watch([*tables, *map(vars, others)])
        self._params = [param for module in modules for param in module.parameters(recurse=False)]
        self._addresses, self._training = list(map(Tensor.data_ptr, self._params)), self._how_trained()

    def _how_trained(self) -> list[Any]:
        return [param.requires_grad and pytorch.gradient_hooks(param) for param in self._params]

    def acts_alike(self) -> bool:
        """Whether it has the same layers, hooks and memory."""
        return self._tables.holds() and self._addresses == list(map(Tensor.data_ptr, self._params))

    def learns_alike(self) -> bool:
        """Whether, beyond that, the same weights get gradients in the same way."""
        return self.acts_alike() and self._training == self._how_trained()

"""rl-zoo has no plugin hook. These are our ways in."""

import importlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import rl_zoo3
from rl_zoo3 import exp_manager
from rl_zoo3.exp_manager import ExperimentManager

from sb3_vr.hosts.patching import replaced


def evaluated(value: Any) -> Any:
    """A config's Python text as the zoo reads it, among its own names; anything else as it is."""
    return eval(value, dict(vars(exp_manager))) if isinstance(value, str) else value


def build_managers_as(subclass: type) -> None:
    """Make ``ExperimentManager(...)`` give ``subclass``, also to scripts that have imported or derived from it."""

    @cache
    def chosen(cls: type) -> Any:
        if issubclass(cls, subclass):
            return cls
        return subclass if cls is ExperimentManager else type(cls.__name__, (cls, subclass), {})

    ExperimentManager.__new__ = staticmethod(lambda cls, *_, **__: object.__new__(chosen(cls)))  # type: ignore


def load_for_enjoy_with(loaders: dict[str, Callable[..., Any]], adapt: Callable[[Any, Any], Any]) -> None:
    """Have ``enjoy``, and no other script, load these algorithms so, and play ``adapt(model, env)``."""
    script = vars(importlib.import_module("rl_zoo3.enjoy"))
    create, latest = script["create_test_env"], SimpleNamespace(env=None)

    def create_and_note(*args: Any, **kwargs: Any) -> Any:
        latest.env = create(*args, **kwargs)
        return latest.env

    def adapted(load: Callable[..., Any]) -> Any:
        return SimpleNamespace(load=lambda *args, **kwargs: adapt(load(*args, **kwargs), latest.env))

    script["create_test_env"] = create_and_note
    script["ALGOS"] = ChainMap({name: adapted(load) for name, load in loaders.items()}, rl_zoo3.ALGOS)


@contextmanager
def evaluating(adapt: Callable[[Any, Any], Any]) -> Iterator[None]:
    """The evaluation callbacks that a manager builds meanwhile will play ``adapt(model, env)``."""

    def adapting(parent: Any) -> type:
        def on_step(self: Any) -> bool:
            if self.n_calls % max(self.eval_freq, 1):
                return parent._on_step(self)
            with replaced(self, "model", adapt(self.model, self.eval_env)):
                return parent._on_step(self)

        return type(parent.__name__, (parent,), {"_on_step": on_step})

    with (
        replaced(exp_manager, "EvalCallback", adapting(exp_manager.EvalCallback)),
        replaced(exp_manager, "TrialEvalCallback", adapting(exp_manager.TrialEvalCallback)),
    ):
        yield

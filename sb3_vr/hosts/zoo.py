"""rl-zoo has no plugin hook. These are our ways in."""

import importlib
from collections import ChainMap
from functools import cache
from typing import Any

import rl_zoo3
from rl_zoo3 import exp_manager
from rl_zoo3.exp_manager import ExperimentManager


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


def load_for_enjoy_with(loaders: dict[str, Any]) -> None:
    """Have ``enjoy``, and no other script, load these algorithms through another object's ``load``."""
    vars(importlib.import_module("rl_zoo3.enjoy"))["ALGOS"] = ChainMap(loaders, rl_zoo3.ALGOS)

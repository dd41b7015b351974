"""The messages between the command and its workers, on this machine or on a cluster."""

from dataclasses import dataclass, field
from typing import Any

from sb3_vr.compare.study import Evaluation


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to train one arm on one env. It reads no config file."""

    env: str
    algo: str
    hyperparams: dict[str, Any]
    env_kwargs: dict[str, Any]
    train_env_kwargs: dict[str, Any]
    evaluation: Evaluation
    gym_packages: list[str]
    task_wrappers: list[Any] = field(default_factory=list)  # the innermost of its ``env_wrapper``


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    seed: int
    device: str = "cpu"
    threads: int = 1


@dataclass(frozen=True)
class Outcome:
    """A run's result and its model's files, or else its error."""

    result: dict[str, Any] | None = None
    model_files: dict[str, bytes] = field(default_factory=dict)
    error: str = ""
    disk_full: bool = False


# What is new since the last look, by the job's position: the share of it that is done, or how it ended.
News = dict[int, float | Outcome]

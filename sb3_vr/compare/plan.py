"""Turn a study into exact settings for each arm and env, and refuse mistakes before any training."""

import argparse
import copy
import difflib
import importlib
import inspect
import io
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import asdict, replace
from typing import Any

import gymnasium as gym
import torch
from rl_zoo3 import ALGOS
from rl_zoo3.utils import get_class_by_name

import sb3_vr
from sb3_vr.common import checks
from sb3_vr.common.signatures import arguments_of
from sb3_vr.common.wrappers import layers_of
from sb3_vr.compare import fixed_policy, training
from sb3_vr.compare.folder import Cell
from sb3_vr.compare.jobs import Job, Recipe
from sb3_vr.compare.provenance import describe
from sb3_vr.compare.study import Arm, Study, StudyError, Task, as_list
from sb3_vr.hosts import zoo
from sb3_vr.zoo import register
from sb3_vr.zoo.manager import Manager

# Keys of a config that the zoo uses itself, and does not pass to the algorithm.
_ZOO_KEYS = (
    "callback", "env_kwargs", "env_wrapper", "frame_stack", "monitor_kwargs", "n_envs", "n_timesteps", "noise_std",
    "noise_type", "normalize", "vec_env_wrapper",
)  # fmt: skip
_SET_BY_STUDY = ("env", "seed", "device", "verbose", "tensorboard_log")


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """Keep the zoo quiet, and turn whatever it raises into a refusal."""
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        raise StudyError(f"{culprit}: {str(error) or _raising_line(error)}") from error


def _raising_line(error: Exception) -> str:
    """A bare ``assert`` has no message, but its line tells the cause."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at '{frame.line}' ({frame.filename}, line {frame.lineno})"


def resolve(study: Study) -> dict[tuple[str, str], Recipe]:
    """The recipe for each (env, arm)."""
    register()
    for package in study.gym_packages:
        with _blaming(f"Cannot import {package!r}"):
            importlib.import_module(package)
    recipes = {}
    for env, task in study.tasks.items():
        if env not in gym.registry:
            nearest = difflib.get_close_matches(env, list(gym.registry), n=1)
            hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
            raise StudyError(f"There is no env {env!r}. {hint}For an env of your own, give --gym-packages.")
        settings = {}
        for name, arm in task.arms.items():
            with _blaming(f"Arm {name!r} on {env}"):
                settings[name] = {} if arm.policy else _hyperparams(env, task, arm)
        trained = [entry for entry in settings.values() if entry]
        env_kwargs = _shared_env_kwargs(env, task, [entry.pop("env_kwargs", None) or {} for entry in trained] or [{}])
        with _blaming(f"The wrappers of {env}"):
            own = list(map(_with_full_name, task.wrappers))
        for name, arm in task.arms.items():
            algo, packages = arm.algo, study.gym_packages
            if arm.policy:
                with _blaming(f"Arm {name!r} on {env}"):
                    settings[name] = _fixed_settings(
                        arm, task.n_timesteps or max((e["n_timesteps"] for e in trained), default=1000)
                    )
                algo, packages = fixed_policy.ALGO, [*packages, arm.policy.rpartition(".")[0]]
            if own:
                others = [each for each in as_list(settings[name].get("env_wrapper")) if each not in own]
                settings[name]["env_wrapper"] = own + others
            limit = {"max_episode_steps": arm.max_episode_steps} if arm.max_episode_steps else {}
            recipes[env, name] = Recipe(
                env, algo, settings[name], env_kwargs, arm.train_env_kwargs | limit, study.evaluation, packages, own
            )
    return recipes


def _fixed_settings(arm: Arm, steps: int) -> dict[str, Any]:
    """Of the keys that ``all_arms`` may have given it, only wrappers mean anything to a function."""
    assert arm.policy is not None
    if not callable(get_class_by_name(arm.policy)):
        raise ValueError(f"{arm.policy} is not a function.")
    wrappers = {"env_wrapper": list(map(_with_full_name, arm.wrappers))} if arm.wrappers else {}
    return {"policy": arm.policy, "n_timesteps": arm.hyperparams.get("n_timesteps", steps), **wrappers}


def _shared_env_kwargs(env: str, task: Task, from_configs: list[dict[str, Any]]) -> dict[str, Any]:
    own = task.env_kwargs or {}
    merged = [kwargs | own for kwargs in from_configs]
    overruled = any(set(own) & set(arm.hyperparams.get("env_kwargs") or ()) for arm in task.arms.values())
    if not overruled and all(kwargs == merged[0] for kwargs in merged):
        return merged[0]
    raise StudyError(
        f"The arms give {env} different env_kwargs, so they would be scored on different tasks. In a study file, put "
        f"the task's own under 'envs: {{{env}: {{env_kwargs: ...}}}}', and an arm's under its 'train_env_kwargs'."
    )


def _read_config(env: str, arm: Arm, changes: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as log_folder:
        manager = Manager(
            argparse.Namespace(), arm.algo, env, log_folder, hyperparams=copy.deepcopy(changes), config=arm.config
        )
        return dict(manager.read_hyperparameters()[0])


def _hyperparams(env: str, task: Task, arm: Arm) -> dict[str, Any]:
    checks.choice("algo", arm.algo, sorted(ALGOS))
    changes = ({"n_timesteps": task.n_timesteps} if task.n_timesteps else {}) | arm.hyperparams
    settings = _read_config(env, arm, changes)
    additions: dict[str, Any] = {}
    if arm.wrappers:
        additions["env_wrapper"] = as_list(settings.get("env_wrapper")) + list(map(_with_full_name, arm.wrappers))
    if arm.optimizer and "optimizer_class" in arguments_of(ALGOS[arm.algo]):
        # The algorithm takes the optimizer itself, and its config may name another there.
        additions["optimizer_class"] = _find_class(arm.optimizer, sb3_vr, torch.optim)
        arm = replace(arm, optimizer=None)
    if arm.policy_kwargs or arm.optimizer or arm.optimizer_kwargs:
        additions["policy_kwargs"] = _policy_kwargs(settings.get("policy_kwargs") or {}, arm)
    if additions:
        settings = _read_config(env, arm, changes | additions)
    settings["n_timesteps"] = checks.integer("n_timesteps", settings.get("n_timesteps"))
    return settings


def _with_full_name(wrapper: Any) -> Any:
    """Our own wrappers need no ``sb3_vr.`` in front."""
    if isinstance(wrapper, dict):
        return {_with_full_name(name): kwargs or {} for name, kwargs in wrapper.items()}
    if "." in str(wrapper):
        return wrapper
    return "sb3_vr." + checks.choice(
        "wrapper",
        wrapper,
        ("EpisodicReward", "MaskedReward", "MiniGridView", "RedistributeReward", "VisitedStateReset"),
    )


def _policy_kwargs(tuned: str | dict[str, Any], arm: Arm) -> dict[str, Any]:
    """The config's own policy_kwargs, with the arm's on top."""
    merged = zoo.evaluated(tuned) | arm.policy_kwargs
    if isinstance(merged.get("activation_fn"), str):
        merged["activation_fn"] = _find_class(merged["activation_fn"], torch.nn)
    if arm.optimizer:
        merged["optimizer_class"] = _find_class(arm.optimizer, sb3_vr, torch.optim)
    if arm.optimizer_kwargs:
        merged["optimizer_kwargs"] = (merged.get("optimizer_kwargs") or {}) | arm.optimizer_kwargs
    return merged


def _find_class(name: str, *homes: Any) -> type:
    if "." in name:
        return get_class_by_name(name)
    known = {entry: home for home in homes for entry in dir(home)}
    if name not in known:
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
        raise ValueError(f"There is no class {name!r}. Did you mean {nearest[0]!r}? Other classes need a dotted path.")
    return getattr(known[name], name)


def as_cell(arm: str, recipe: Recipe, seeds: list[int]) -> Cell:
    """The record of a recipe that the study's folder keeps. It raises if the recipe cannot be built."""
    task: dict[str, Any] = {"env_kwargs": recipe.env_kwargs, "evaluation": asdict(recipe.evaluation)}
    settings: dict[str, Any] = {
        "algo": recipe.algo,
        "hyperparams": recipe.hyperparams,
        "train_env_kwargs": recipe.train_env_kwargs,
    }
    if recipe.task_wrappers:
        task["wrappers"] = recipe.task_wrappers
    if recipe.algo == fixed_policy.ALGO:
        settings["function"] = get_class_by_name(recipe.hyperparams["policy"])  # so that a changed one is noticed
    declared = {
        name: default
        for name, default in arguments_of(training.algorithms()[recipe.algo]).items()
        if name not in recipe.hyperparams and default is not inspect.Parameter.empty
    }
    defaults = declared | _rehearse(arm, recipe, set(declared) - set(_SET_BY_STUDY))
    return Cell(
        recipe.env, arm, describe(task), describe(settings), describe(defaults), list(seeds), describe(declared)
    )


def _values_in_use(model: Any, names: set[str]) -> dict[str, Any]:
    """Plain values alone: SB3 turns some arguments into objects of its own, whose form may change."""
    values = {name: getattr(model, name, None) for name in sorted(names)}
    for layer in layers_of(model.env.unwrapped.envs[0]):
        if type(layer).__module__ == "sb3_vr":
            own = arguments_of(type(layer)).items()
            values |= {f"{type(layer).__name__}.{name}": getattr(layer, name, default) for name, default in own}
    return {name: value for name, value in values.items() if isinstance(value, bool | int | float | str)}


def _rehearse(arm: str, recipe: Recipe, open_settings: set[str]) -> dict[str, Any]:
    """Build the envs, the model and the evaluation once, which finds the mistakes that no list of names would.

    Returns the values that were taken for ``open_settings``.
    """
    with _blaming(f"Arm {arm!r} on {recipe.env}"), tempfile.TemporaryDirectory() as log_folder:
        settings = dict(recipe.hyperparams)
        _check_values(recipe.algo, settings)
        if isinstance(settings.get("buffer_size"), int):
            settings["buffer_size"] = min(settings["buffer_size"], 10_000)
        small = replace(recipe, hyperparams=settings, evaluation=replace(recipe.evaluation, episodes=1))
        _, model, evaluator = training.build(Job(small, seed=0), log_folder, monitor_files=False)
        assert model.env is not None
        with closing(evaluator), closing(model.env):
            evaluator.check()
            return _values_in_use(model, open_settings)


def _check_values(algo: str, settings: dict[str, Any]) -> None:
    """SB3 would stumble over most of these only in mid-training, or never."""
    arguments = arguments_of(training.algorithms()[algo])
    checks.known_settings(algo, settings, [*arguments, *_ZOO_KEYS])
    for name, value in settings.items():
        default = arguments.get(name)
        if name in _SET_BY_STUDY:
            raise ValueError(f"The study sets {name} itself. Take it out of the arm's settings.")
        if name in ("gamma", "gae_lambda", "tau"):
            checks.number(name, value, 0, 1)
        elif name in ("n_envs", "n_steps", "n_epochs", "batch_size", "buffer_size"):
            checks.integer(name, value)
        elif name == "learning_rate" and isinstance(value, int | float):
            checks.number(name, value)
        elif isinstance(default, bool):
            checks.flag(name, value)
        elif isinstance(default, int | float) and isinstance(value, str) and not value.startswith(("lin_", "auto")):
            raise ValueError(f"{name}={value!r} is not valid: give a number.")


def default_baseline(study: Study) -> str:
    """The first arm that is a stock algorithm as the zoo trains it, or else the first stock one, or else the first."""
    arms = next(iter(study.tasks.values())).arms

    def distance_from_stock(name: str) -> tuple[bool, bool]:
        arm = arms[name]
        return bool(arm.policy) or ALGOS[arm.algo].__module__.startswith("sb3_vr"), arm != Arm(arm.algo)

    return min(arms, key=distance_from_stock)

"""What a user asks for: a study file or a command line, checked and put into one form."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from sb3_vr.common import checks
from sb3_vr.zoo.configs import read_yaml

MAX_RUNS = 100_000
MAX_NAME_LENGTH = 200
STUDY_KEYS = (
    "arms", "all_arms", "baseline", "envs", "evaluation", "final_share", "first_seed", "gym_packages", "n_timesteps",
    "seeds",
)  # fmt: skip


class StudyError(Exception):
    """The study cannot go on; the message names the cause and the fix."""


@dataclass(frozen=True)
class Evaluation:
    """How every run of a study is scored. ``None`` leaves the choice to the env."""

    points: int = 20
    episodes: int = 5
    final_episodes: int = 20
    deterministic: bool | None = None
    max_episode_steps: int | None = None


@dataclass(frozen=True)
class Arm:
    """How one arm trains on one env, as changes to a zoo config."""

    algo: str
    policy: str | None = None
    config: str | None = None
    hyperparams: dict[str, Any] = field(default_factory=dict)
    policy_kwargs: dict[str, Any] = field(default_factory=dict)
    optimizer: str | None = None
    optimizer_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    train_env_kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None


@dataclass(frozen=True)
class Task:
    """One env, and the arms as they train on it."""

    arms: dict[str, Arm]
    n_timesteps: int | None
    env_kwargs: dict[str, Any] | None
    wrappers: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    tasks: dict[str, Task]
    seeds: list[int]
    evaluation: Evaluation
    gym_packages: list[str]
    baseline: str | None
    final_share: float | None


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        return _mapping("The study file", read_yaml(path), STUDY_KEYS)
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise StudyError(f"Cannot read {path}: {error}") from error


def parse_study(raw: dict[str, Any]) -> Study:
    """Check the keys of a study file. Whether its envs and algorithms exist is for ``plan`` to say."""
    try:
        given = _mapping("The study", raw, STUDY_KEYS)
        return _parse({key: value for key, value in given.items() if value is not None})
    except (TypeError, ValueError) as error:
        raise StudyError(str(error)) from error


def _parse(raw: dict[str, Any]) -> Study:
    envs, arms = _named("envs", raw.get("envs"), "--env"), _named("arms", raw.get("arms"), "--algo")
    seeds = _seeds(raw)
    if len(envs) * len(arms) * len(seeds) > MAX_RUNS:
        raise ValueError(f"A study holds at most {MAX_RUNS:,} runs (envs x arms x seeds). Split it into several.")
    tasks = {}
    for env, options in envs.items():
        given = {"n_timesteps": options} if isinstance(options, int | float | str) else options
        given = _mapping(f"Env {env!r}", given, ("n_timesteps", "env_kwargs", "wrappers"))
        steps = given.get("n_timesteps", raw.get("n_timesteps"))
        tasks[env] = Task(
            arms={name: _arm(name, [raw.get("all_arms"), keys], env, envs) for name, keys in arms.items()},
            n_timesteps=None if steps is None else checks.integer("n_timesteps", steps),
            env_kwargs=_mapping("env_kwargs", given["env_kwargs"]) if "env_kwargs" in given else None,
            wrappers=as_list(given.get("wrappers")),
        )
    return Study(
        tasks=tasks,
        seeds=seeds,
        evaluation=_evaluation(raw.get("evaluation")),
        gym_packages=[_name("gym_packages", package) for package in as_list(raw.get("gym_packages"))],
        baseline=_name("baseline", raw["baseline"]) if "baseline" in raw else None,
        final_share=checks.number("final_share", raw["final_share"], 0, 1) if "final_share" in raw else None,
    )


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _mapping(owner: str, value: Any, known: Collection[str] | None = None) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise TypeError(f"{owner} must hold 'key: value' lines, not {value!r:.100}.")
    if known is not None:
        checks.known_settings(owner, value, known)
    return value


def _name(owner: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{owner}: {value!r:.100} is not a name. If it is meant as one, put it in quotes.")
    if not (value.strip() and value.isprintable() and len(value) <= MAX_NAME_LENGTH):
        raise ValueError(f"{owner}: {value!r:.100} is not a name of 1 to {MAX_NAME_LENGTH} printable characters.")
    return value


def _named(key: str, value: Any, flag: str) -> dict[str, Any]:
    """Envs or arms, from a mapping, or from a list of names and mappings."""
    entries: dict[str, Any] = {}
    for item in as_list(value):
        for name, options in item.items() if isinstance(item, dict) else [(item, None)]:
            # Names become folders, and some file systems ignore case.
            if _name(key, name).casefold() in map(str.casefold, entries):
                raise ValueError(f"{key}: {name!r} is given twice. Give each one a name of its own.")
            entries[name] = options
    if not entries:
        raise ValueError(f"The study has no {key}. Give {flag}, or a study file with '{key}:'.")
    return entries


def _seeds(raw: dict[str, Any]) -> list[int]:
    given = raw.get("seeds", 5)
    if not isinstance(given, list):
        first = checks.integer("first_seed", raw.get("first_seed", 0), 0, 2**31)
        return list(range(first, first + checks.integer("seeds", given, 1, MAX_RUNS)))
    seeds = [checks.integer("seed", seed, 0, 2**31) for seed in given]
    if not seeds or len(set(seeds)) < len(seeds) or "first_seed" in raw:
        raise ValueError("Give seeds as a count, with or without first_seed, or as a list that holds each seed once.")
    return seeds


def _evaluation(value: Any) -> Evaluation:
    given = _mapping("evaluation", value, [entry.name for entry in fields(Evaluation)])
    highest = {"points": 1_000, "episodes": 1_000, "final_episodes": 100_000, "max_episode_steps": 10**9}
    checked: dict[str, Any] = {
        key: checks.integer(key, setting, 1, highest[key]) if key in highest else checks.flag(key, setting)
        for key, setting in given.items()
    }
    return Evaluation(**checked)


def _arm(name: str, layers: list[Any], env: str, envs: Collection[str]) -> Arm:
    """Lay ``all_arms``, the arm's keys and their ``per_env`` entries over each other. Wrappers add up."""
    owner, known = f"Arm {name!r}", [entry.name for entry in fields(Arm)]
    merged: dict[str, Any] = {"algo": name}
    for layer in layers:
        general = dict(_mapping(owner, layer, [*known, "per_env"]))
        per_env = _mapping(f"{owner}: per_env", general.pop("per_env", None), envs)
        for key, value in [*general.items(), *_mapping(owner, per_env.get(env), known).items()]:
            if key == "wrappers":
                merged[key] = merged.get(key, []) + as_list(value)
            elif key == "max_episode_steps":
                merged[key] = checks.integer(key, value)
            elif key in ("algo", "policy", "config", "optimizer"):
                merged[key] = _name(f"{owner}: {key}", value)
            else:
                merged[key] = merged.get(key, {}) | _mapping(f"{owner}: {key}", value)
    if "policy" in merged and "." not in merged["policy"]:
        raise ValueError(
            f"{owner}: policy={merged['policy']!r} is not the dotted path of a function, such as my_rules.greedy. An "
            "algorithm's policy goes under hyperparams."
        )
    return Arm(**merged)

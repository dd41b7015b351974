"""What ``register()`` adds to rl-zoo. The zoo has no plugin hook, so two of its methods are wrapped."""

import functools
import importlib.util
from collections import ChainMap, OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import rl_zoo3
from rl_zoo3 import exp_manager
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_vr.sb3.stile import STILE
from sb3_vr.sb3.svr_dqn import SVRDQN
from sb3_vr.zoo import configs, search_spaces, shipped_config

ALGORITHMS: dict[str, Any] = {"svr_dqn": SVRDQN, "stile": STILE}

Settings = dict[str, Any]


def _keeping_policy_kwargs(base: Settings, tuned: Settings) -> Settings:
    """The zoo would replace the config's whole ``policy_kwargs``, and with it the optimizer and feature extractor."""
    kept = base.get("policy_kwargs") or {}
    if isinstance(kept, str):
        kept = eval(kept, vars(exp_manager))  # as the zoo reads it
    return tuned | {"policy_kwargs": kept | tuned.get("policy_kwargs", {})}


def _resolve_config(manager: ExperimentManager) -> str:
    default = Path(rl_zoo3.__file__).parent / "hyperparams" / f"{manager.algo}.yml"
    if manager.algo in ALGORITHMS and Path(manager.config) == default:
        return str(shipped_config(manager.algo))
    return manager.config if Path(manager.config).is_file() else str(shipped_config(manager.config) or manager.config)


def _wrap_reading(read: Callable[[ExperimentManager], tuple[Settings, Settings]]) -> Callable[..., Any]:
    @functools.wraps(read)
    def read_hyperparameters(manager: ExperimentManager) -> tuple[Settings, Settings]:
        manager.config = _resolve_config(manager)
        env_name, trial_id = manager.env_name, manager.trial_id
        if trial_id is not None and not (manager.storage and manager.study_name):
            raise ValueError(f"--trial-id {trial_id} needs the search's --storage and --study-name too.")
        entry = configs.entry_for(manager.config, env_name.gym_id)
        if entry != env_name.gym_id:
            print(f"No entry for {env_name.gym_id}: using that of {entry}")
        manager.env_name, manager.trial_id = type(env_name)(entry), None
        try:
            settings, _ = read(manager)
        finally:
            manager.env_name, manager.trial_id = env_name, trial_id
        if trial_id is not None:
            assert manager.storage and manager.study_name
            tuned = _keeping_policy_kwargs(settings, manager.load_trial(manager.storage, manager.study_name, trial_id))
            print(f"Overridden by trial {trial_id}: {tuned}")
            settings = settings | tuned | (manager.custom_hyperparams or {})
        settings = configs.with_numbers(settings)
        return settings, OrderedDict(sorted(settings.items()))

    return read_hyperparameters


def _wrap_search(search: Callable[[ExperimentManager], None]) -> Callable[..., Any]:
    @functools.wraps(search)
    def hyperparameters_optimization(manager: ExperimentManager) -> None:
        sample, base = HYPERPARAMS_SAMPLER[manager.algo], manager._hyperparams

        def sample_on_base(trial: Any, n_actions: int, n_envs: int, additional_args: Settings) -> Settings:
            return _keeping_policy_kwargs(base, sample(trial, n_actions, n_envs, additional_args | {"config": base}))

        HYPERPARAMS_SAMPLER[manager.algo] = sample_on_base
        try:
            search(manager)
        finally:
            HYPERPARAMS_SAMPLER[manager.algo] = sample

    return hyperparameters_optimization


@functools.cache
def install() -> None:
    rl_zoo3.ALGOS.update(ALGORITHMS)
    HYPERPARAMS_SAMPLER.update(search_spaces.SAMPLERS)
    HYPERPARAMS_CONVERTER.update(search_spaces.CONVERTERS)
    for name, wrap in (("read_hyperparameters", _wrap_reading), ("hyperparameters_optimization", _wrap_search)):
        setattr(ExperimentManager, name, wrap(getattr(ExperimentManager, name)))
    # enjoy shrinks the replay buffer only for the names that it knows.
    replaying = SimpleNamespace(load=functools.partial(SVRDQN.load, buffer_size=1, optimize_memory_usage=False))
    vars(importlib.import_module("rl_zoo3.enjoy"))["ALGOS"] = ChainMap[str, Any]({"svr_dqn": replaying}, rl_zoo3.ALGOS)
    if importlib.util.find_spec("minatar") and "MinAtar/Breakout-v1" not in gym.registry:
        # By name, since importing minatar.gym loads seaborn, which takes a second.
        for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders"):
            for version in (0, 1):
                gym.register(
                    f"MinAtar/{game.title().replace('_', '')}-v{version}",
                    "minatar.gym:BaseEnv",
                    # MinAtar sets no limit, and a greedy agent that idles at Seaquest's surface would hang evaluation.
                    max_episode_steps=10_000,
                    kwargs={"game": game, "use_minimal_action_set": bool(version)},
                )

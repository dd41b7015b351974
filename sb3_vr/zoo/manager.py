"""rl-zoo's experiment manager, with our configs and our way of reading them."""

from collections import OrderedDict
from functools import partial
from pathlib import Path
from pprint import pprint
from typing import Any

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER

from sb3_vr.common.features import require_arrays
from sb3_vr.common.masks import heeding_masks
from sb3_vr.common.signatures import arguments_of
from sb3_vr.hosts import zoo
from sb3_vr.hosts.patching import replaced
from sb3_vr.zoo import configs, search_spaces, shipped_config
from sb3_vr.zoo.atari import ThesisEvaluation

Settings = dict[str, Any]


def _keeping_policy_kwargs(base: Settings, tuned: Settings) -> Settings:
    """The zoo would replace the config's whole ``policy_kwargs``, and with it the optimizer and feature extractor."""
    return tuned | {"policy_kwargs": zoo.evaluated(base.get("policy_kwargs") or {}) | tuned.get("policy_kwargs", {})}


def _wrapped_and_checked(wrap: Any, env: gym.Env) -> gym.Env:
    env = wrap(env) if wrap else env
    require_arrays(env.observation_space)
    return env


class Manager(ExperimentManager):
    """What ``ExperimentManager(...)`` builds once ``register()`` has run."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        given = dict(zip(arguments_of(ExperimentManager), args, strict=False)) | kwargs
        if not given.get("config") and self.algo in search_spaces.SAMPLERS:
            self.config = "svr_dqn" if self.algo == "svr_dqn" else "stile"  # whose entries suit any PPO
        self._configured: Settings = {}

    def read_hyperparameters(self) -> tuple[Settings, Settings]:
        changes = self.custom_hyperparams or {}
        settings = self._entry() | changes
        if self.trial_id is not None:
            if not (self.storage and self.study_name):
                raise ValueError(f"--trial-id {self.trial_id} needs the search's --storage and --study-name too.")
            tuned = self.load_trial(self.storage, self.study_name, self.trial_id)
            settings |= _keeping_policy_kwargs(settings, tuned) | changes
        if "env_kwargs" in settings and self.env_kwargs:
            settings["env_kwargs"] = self.env_kwargs  # the command line wins
        self._configured = configs.with_numbers(settings)
        saved = OrderedDict(sorted(self._configured.items()))
        print("Default hyperparameters for environment (ones being tuned will be overridden):")
        pprint(saved)
        return dict(self._configured), saved

    def _entry(self) -> Settings:
        if not Path(self.config).is_file():
            self.config = str(shipped_config(self.config) or self.config)
        print(f"Loading hyperparameters from: {self.config}")
        entries, env_id = configs.read_entries(self.config), self.env_name.gym_id
        name = configs.entry_for(entries, env_id, self.is_atari(env_id))
        if name is None or not isinstance(entries[name], dict):
            raise ValueError(f"Hyperparameters not found for {self.algo}-{env_id} in {self.config}: add an entry.")
        if name != env_id:
            print(f"No entry for {env_id}: using that of {name}")
        return entries[name]

    def create_callbacks(self) -> None:
        for callback in self.callbacks:
            if isinstance(callback, ThesisEvaluation):
                callback.folder = callback.folder or self.save_path
        with zoo.evaluating(heeding_masks):
            super().create_callbacks()

    def create_envs(self, *args: Any, **kwargs: Any) -> Any:
        with replaced(self, "env_wrapper", partial(_wrapped_and_checked, self.env_wrapper)):
            return super().create_envs(*args, **kwargs)

    def hyperparameters_optimization(self) -> None:
        sample, base = HYPERPARAMS_SAMPLER[self.algo], self._configured

        def sample_on_base(trial: Any, n_actions: int, n_envs: int, additional_args: Settings) -> Settings:
            return _keeping_policy_kwargs(base, sample(trial, n_actions, n_envs, additional_args | {"config": base}))

        HYPERPARAMS_SAMPLER[self.algo] = sample_on_base
        try:
            with zoo.evaluating(heeding_masks):
                super().hyperparameters_optimization()
        finally:
            HYPERPARAMS_SAMPLER[self.algo] = sample

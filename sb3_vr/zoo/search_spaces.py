"""Optuna search spaces: the zoo's own for DQN and PPO, with our settings added."""

from typing import Any

import optuna
from rl_zoo3 import hyperparams_opt as zoo

Settings = dict[str, Any]


def sample_svr_dqn(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: Settings) -> Settings:
    sampled = zoo.sample_dqn_params(trial, n_actions, n_envs, additional_args)
    config = additional_args.get("config", {})
    if config.get("rule") == "thesis":
        sampled["inner_lr"] = trial.suggest_float("inner_lr", 1e-4, 1e-1, log=True)
        sampled["inner_batch_size"] = trial.suggest_int("inner_batch_size", *[min(32, sampled["batch_size"])] * 2)
    else:
        sampled["snapshot_every"] = trial.suggest_categorical("snapshot_every", [8, 16, 32, 64, 128])
        # A fixed size might not exceed the sampled batch size; None follows it.
        sampled["snapshot_size"] = trial.suggest_categorical("snapshot_size", [None])
    return sampled


def sample_stile(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: Settings) -> Settings:
    return zoo.sample_ppo_params(trial, n_actions, n_envs, additional_args) | {
        "nu": trial.suggest_float("nu", 0.05, 0.8),
        "n_elites": trial.suggest_int("n_elites", 3, 20),
        "discriminator_lr": trial.suggest_float("discriminator_lr", 1e-4, 3e-3, log=True),
    }


SAMPLERS = {
    "svr_dqn": sample_svr_dqn,
    "stile": sample_stile,
    "maskable_stile": sample_stile,
    "maskable_ppo": zoo.sample_ppo_params,
}
# The zoo's converters pass on what they do not know, and our parameters carry their settings' names.
CONVERTERS = dict.fromkeys(SAMPLERS, zoo.convert_onpolicy_params) | {"svr_dqn": zoo.convert_offpolicy_params}

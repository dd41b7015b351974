"""Train and score one run through rl-zoo. This is all that a worker does."""

import argparse
import copy
import errno
import importlib
import math
import os
import tempfile
import time
import traceback
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter
from stable_baselines3.common.utils import set_random_seed
from threadpoolctl import threadpool_limits

from sb3_vr.compare import fixed_policy, provenance
from sb3_vr.compare.evaluation import Evaluator
from sb3_vr.compare.jobs import Job, Outcome
from sb3_vr.compare.study import Evaluation
from sb3_vr.hosts.patching import replaced
from sb3_vr.zoo import register
from sb3_vr.zoo.manager import Manager

LOGGED = ("train/grad_variance_plain", "train/grad_variance_corrected")
# Read as the code is loaded, since its files can change during a long study.
_VERSIONS = provenance.versions()


def algorithms() -> Mapping[str, Any]:
    """The zoo's, and the one that only a study has."""
    return {**ALGOS, fixed_policy.ALGO: fixed_policy.FixedPolicy}


class _Experiment(Manager):
    """The zoo's experiment, on settings that the command has already read."""

    def __init__(self, job: Job, log_folder: str, monitor_files: bool) -> None:
        recipe = job.recipe
        env_kwargs = recipe.env_kwargs | recipe.train_env_kwargs
        # ``enjoy`` builds its env from these saved arguments.
        args = argparse.Namespace(algo=recipe.algo, env=recipe.env, seed=job.seed, env_kwargs=recipe.env_kwargs)
        super().__init__(
            args,
            recipe.algo,
            recipe.env,
            log_folder,
            eval_freq=-1,
            env_kwargs=copy.deepcopy(env_kwargs),
            seed=job.seed,
            log_interval=-1,
            verbose=0,
            device=job.device,
        )
        self._settings, self._monitor_files = recipe.hyperparams, monitor_files

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> Any:
        return super().create_envs(n_envs, eval_env, no_log or not self._monitor_files)

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return copy.deepcopy(self._settings), OrderedDict(sorted(self._settings.items()))


def build(job: Job, log_folder: str, monitor_files: bool = True) -> tuple[ExperimentManager, BaseAlgorithm, Evaluator]:
    """Set a run up as ``sb3-vr train --seed`` would.

    :param monitor_files: False opens none. Windows cannot delete an open file, and a failed set-up closes nothing.
    """
    recipe = job.recipe
    register()
    for package in recipe.gym_packages:
        importlib.import_module(package)
    set_random_seed(job.seed)
    manager = _Experiment(job, log_folder, monitor_files)
    with replaced(exp_manager, "ALGOS", algorithms()):
        experiment = manager.setup_experiment()
    assert experiment is not None
    return manager, experiment[0], Evaluator(manager, experiment[0], recipe)


class _LogTap(KVWriter):
    """Collects the ``LOGGED`` values, which the logger forgets at each dump."""

    def __init__(self) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        for key in LOGGED:
            if key in key_values and math.isfinite(key_values[key]):
                self.values[key].append(float(key_values[key]))

    def close(self) -> None:
        """It holds no file."""


class _Curve(BaseCallback):
    """Scores the model at even shares of the budget, with both clocks stopped."""

    def __init__(self, evaluator: Evaluator, settings: Evaluation, budget: int, tell: Callable[[float], None]) -> None:
        super().__init__()
        self.columns: dict[str, list[Any]] = defaultdict(list)
        self._evaluator, self._settings, self._budget, self._tell = evaluator, settings, budget, tell
        self._log = _LogTap()
        self._clocks = np.zeros(2)
        self._next_word = 0.0

    @staticmethod
    def _now() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    def _on_training_start(self) -> None:
        self.logger.output_formats.append(self._log)
        self._tell(0.0)
        self._resumed = self._now()
        self.add_point(self._settings.episodes)

    def _on_step(self) -> bool:
        points = self._settings.points
        # The last point waits for the last update, which comes after the last step.
        while (done := len(self.columns["steps"])) < points and self.num_timesteps * points >= done * self._budget:
            self.add_point(self._settings.episodes)
        if (now := time.monotonic()) > self._next_word:
            self._next_word = now + 1.0
            self._tell(min(self.num_timesteps / self._budget, 1.0))
        return True

    def add_point(self, episodes: int) -> None:
        self._clocks += self._now() - self._resumed
        score = self._evaluator.score(len(self.columns["steps"]), episodes)
        if not math.isfinite(score):
            raise FloatingPointError(f"The score after {self.model.num_timesteps:,} steps is {score}.")
        self._log.write(self.logger.name_to_value, {})
        self.columns["steps"].append(int(self.model.num_timesteps))
        self.columns["score"].append(score)
        for name, seconds in zip(("wall_seconds", "cpu_seconds"), self._clocks, strict=True):
            self.columns[name].append(round(float(seconds), 3))
        for key in LOGGED:
            values = self._log.values.pop(key, None)
            self.columns[key.removeprefix("train/")].append(float(f"{np.mean(values):.5g}") if values else None)
        self._resumed = self._now()


def _train(job: Job, log_folder: str, tell: Callable[[float], None]) -> dict[str, Any]:
    started = time.perf_counter()
    manager, model, evaluator = build(job, log_folder)
    curve = _Curve(evaluator, job.recipe.evaluation, manager.n_timesteps, tell)
    manager.callbacks.append(curve)
    with closing(evaluator):
        manager.learn(model)
        # The zoo swallows Ctrl-C, and a callback can end training.
        if model.num_timesteps < manager.n_timesteps:
            raise RuntimeError(f"Training stopped after {model.num_timesteps:,} of {manager.n_timesteps:,} steps.")
        curve.add_point(job.recipe.evaluation.final_episodes)
        random_score = evaluator.random_score()
    manager.save_trained_model(model)
    device = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type
    return {
        "curve": {name: column for name, column in curve.columns.items() if any(x is not None for x in column)},
        "random_score": random_score,
        "total_seconds": round(time.perf_counter() - started, 3),
        "evaluation_wrappers": provenance.describe(evaluator.wrappers),
        "versions": _VERSIONS,
        "hardware": f"{provenance.processor()}; device {device}; threads {job.threads}",
    }


def run(job: Job, tell: Callable[[float], None], scratch: str | None = None) -> Outcome:
    """Train in a temporary folder, and hand back all that it holds. Only the command writes to the study's folder.

    :param tell: gets the share of the steps that is done, about once a second
    """
    os.environ["OMP_NUM_THREADS"] = str(job.threads)  # for libraries that load later
    threadpool_limits(job.threads)
    torch.set_num_threads(job.threads)
    try:
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as log_folder:
            root = Path(log_folder)
            with (root / "train.log").open("w", encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
                result = _train(job, log_folder, tell)
            files = [path for path in root.rglob("*") if path.is_file()]
            return Outcome(result, {path.relative_to(root).as_posix(): path.read_bytes() for path in files})
    except Exception as error:
        disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        return Outcome(error=f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}", disk_full=disk_full)

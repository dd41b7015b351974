"""Tiny real studies, and folders of made-up results whose true answer is known."""

import time
from pathlib import Path

import numpy as np
import yaml

from sb3_vr.compare.folder import Cell, Plan, StudyFolder

TOY_ENVS = "tests.compare.toy_envs"
COMMAND = "import sys; from sb3_vr.compare.cli import compare; sys.exit(compare(sys.argv[1:]))"


def toy_study(**changes):
    return {
        "envs": ["Echo-v0"],
        "arms": ["a2c"],
        "seeds": 1,
        "n_timesteps": 40,
        "gym_packages": [TOY_ENVS],
        "evaluation": {"points": 2, "episodes": 2, "final_episodes": 3},
        "all_arms": {"hyperparams": {"n_envs": 1}},
    } | changes


def toy_command(folder, **changes):
    """The arguments of a study in ``folder``/out whose env takes notes in ``folder``."""
    study = toy_study(envs={"Echo-v0": {"env_kwargs": {"notes": str(folder)}}}) | changes
    (folder / "study.yml").write_text(yaml.safe_dump(study, sort_keys=False))
    return [str(folder / "study.yml"), "-o", str(folder / "out")]


def started(folder):
    """The (seed, process id) of each training that has begun."""
    notes = Path(folder, "trained")
    return [tuple(map(int, line.split())) for line in notes.read_text().splitlines()] if notes.exists() else []


def trained_seeds(folder):
    return sorted(seed for seed, _ in started(folder))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def made_up_study(path, curves, seconds_per_point=None, steps_per_point=None, extra=None):
    """A folder from ``{(env, arm): (seeds, points) scores}``. The first arm is the baseline; random play scores 0."""
    folder, cells = StudyFolder(path), []
    for (env, arm), scores in curves.items():
        cell = Cell(env, arm, {}, {"algo": "ppo"}, {}, list(range(len(scores))))
        cells.append(cell)
        for seed, score in enumerate(np.asarray(scores, dtype=float)):
            points = np.arange(len(score))
            seconds = (points * (seconds_per_point or {}).get(arm, 1.0)).tolist()
            steps = (points * (steps_per_point or {}).get(arm, 1000)).tolist()
            curve = {"steps": steps, "score": score.tolist(), "wall_seconds": seconds, "cpu_seconds": seconds}
            result = {"random_score": 0.0, "evaluation_wrappers": [], "versions": {"torch": "2"}, "hardware": "any"}
            folder.save_result(cell, seed, result | {"curve": curve | (extra or {}).get(arm, {})}, {})
    folder.write_plan(Plan(cells, cells[0].arm))
    return folder

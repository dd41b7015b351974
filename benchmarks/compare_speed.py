"""How fast ``sb3-vr compare`` and ``sb3-vr report`` are, as whole commands.

python benchmarks/compare_speed.py workers   # needs two idle cores
python benchmarks/compare_speed.py report
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from sb3_vr.compare.folder import Cell, Plan, StudyFolder
from sb3_vr.compare.provenance import processor

# (envs, arms, seeds), each 1,000 runs. Plots make envs the costly direction.
SHAPES = ((1, 2, 500), (10, 5, 20), (50, 4, 5), (100, 2, 5))


def timed(*arguments: str) -> tuple[float, float]:
    """The wall and CPU seconds of one ``sb3-vr`` command, start-up included."""
    code = "import sys; from sb3_vr.compare import cli; sys.exit(getattr(cli, sys.argv[1])(sys.argv[2:]))"
    wall, cpu = time.perf_counter(), sum(psutil.Process().cpu_times()[2:4])
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - wall, sum(psutil.Process().cpu_times()[2:4]) - cpu


def time_workers(scratch: Path) -> None:
    study = ["--algo", "ppo", "a2c", "--env", "CartPole-v1", "--seeds", "6", "-n", "100000"]
    one, two = (timed("compare", *study, "-j", count, "-o", str(scratch / count))[0] for count in "12")
    print(f"12 runs of 100k steps: one worker {one:.1f} s, two workers {two:.1f} s, {one / two:.2f}x faster")


def synthetic_study(path: Path, envs: int, arms: int, seeds: int) -> None:
    """Noisy curves of the default length, with gradient variance, so that every plot is drawn."""
    rng, folder, share = np.random.default_rng(0), StudyFolder(path), np.linspace(0, 1, 21)
    cells = [
        Cell(f"Env{env}-v0", f"arm{arm}", {}, {"algo": "ppo"}, {}, list(range(seeds)))
        for env, arm in product(range(envs), range(arms))
    ]
    folder.write_plan(Plan(cells, "arm0"))
    for cell in cells:
        ceiling = rng.uniform(800, 1200)
        for seed in cell.seeds:
            variance = rng.lognormal(size=21)
            curve = {
                "steps": share * 400_000,
                "score": ceiling * rng.normal(1, 0.15) * np.sqrt(share) + rng.normal(0, 40, 21),
                "wall_seconds": share * 200,
                "cpu_seconds": share * 200,
                "grad_variance_plain": variance,
                "grad_variance_corrected": variance / 5,
            }
            result = {"random_score": 0.0, "evaluation_wrappers": [], "versions": {}, "hardware": "synthetic"}
            folder.save_result(cell, seed, result | {"curve": {key: list(row) for key, row in curve.items()}}, {})


def time_report(scratch: Path) -> None:
    for envs, arms, seeds in SHAPES:
        folder = scratch / str(envs)
        synthetic_study(folder, envs, arms, seeds)
        wall, cpu = timed("report", str(folder))
        print(f"{envs} envs x {arms} arms x {seeds} seeds: {wall:.1f} s wall, {cpu:.1f} s CPU")


if __name__ == "__main__":
    parts = {"workers": time_workers, "report": time_report}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    print(f"{processor()}, {psutil.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        part(Path(scratch))

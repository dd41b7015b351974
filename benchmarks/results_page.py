"""Rebuild the tables and plots of docs/results.md from the recorded runs in benchmarks/results.

    python benchmarks/results_page.py

A study's block lies between ``<!-- study NAME -->`` and ``<!-- end -->``. The text around it is written by hand.
"""

import csv
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "results.md"


def figure_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def table(summary: dict[str, Any]) -> str:
    rows = [
        "| Task | Arm | Seeds | Final IQM | Verdict | Steps to target | Time to target |",
        "|---" * 7 + "|",
    ]
    for env, task in summary["envs"].items():
        for index, (name, arm) in enumerate(task["arms"].items()):
            value, low, high = (figure_text(arm["final"][key]) for key in ("value", "low", "high"))
            verdict = arm["comparison"]["verdict"] if arm["comparison"] else "baseline"
            never = "never" if arm["steps_to_target"]["value"] is None else ""
            ratios = [never or (f"{arm[key]:.2f}x" if arm[key] else "") for key in ("steps_ratio", "seconds_ratio")]
            cells = ["" if index else env, name, str(len(arm["seeds"])), f"{value} [{low}, {high}]", verdict, *ratios]
            rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def plot(curves: Path, path: Path) -> None:
    """Each arm's median over seeds, within the range of its seeds."""
    runs: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    with curves.open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            runs[row["env"]][row["arm"]][row["seed"]].append((float(row["steps"]), float(row["score"])))
    colours = {arm: f"C{index}" for index, arm in enumerate(dict.fromkeys(a for arms in runs.values() for a in arms))}
    figure, lines = Figure(figsize=(3.3 * len(runs), 3.3), layout="constrained"), {}
    for axes, (env, arms) in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs.items(), strict=True):
        for arm, seeds in arms.items():
            steps, scores = np.array(list(seeds.values())).T
            [lines[arm]] = axes.plot(steps[:, 0], np.median(scores, axis=1), color=colours[arm])
            axes.fill_between(steps[:, 0], scores.min(axis=1), scores.max(axis=1), color=colours[arm], alpha=0.12)
        axes.set(title=env, xlabel="env steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.axes[0].set_ylabel("evaluation return")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines), frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def block(match: re.Match[str]) -> str:
    name = match[1]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sb3_vr", "report", str(ROOT / "benchmarks" / "results" / name), "-o", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        plot(Path(folder, "curves.csv"), PAGE.parent / "plots" / f"{name}.png")
        rows = table(json.loads(Path(folder, "summary.json").read_text()))
    return f"<!-- study {name} -->\n![Learning curves](plots/{name}.png)\n\n{rows}\n<!-- end -->"


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"<!-- study (\S+) -->.*?<!-- end -->", block, PAGE.read_text("utf-8"), flags=re.S), "utf-8")

"""Rebuild the tables and plots of docs/results.md from the recorded runs in benchmarks/results.

    python benchmarks/results_page.py [STUDY ...]

A study's block lies between ``<!-- study NAME -->`` and ``<!-- end -->``. With ``costs`` after the name, its table also
has the steps and time to the baseline's score. The text around the blocks is not generated.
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
BLOCK = re.compile(r"(?P<marker><!-- study (?P<name>\S+)(?P<costs> costs)? -->).*?<!-- end -->", re.S)
ALL = "All"


def figure_text(value: float | None) -> str:
    if value is None:  # under two seeds have finished
        return "?"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) > 1 else f"{value:.2f}"


def verdicts(summary: dict[str, Any]) -> dict[tuple[str, str], str]:
    """By task and arm. The task ``ALL`` stands for all of an arm's tasks together."""
    arms = [(env, name, arm) for env, task in summary["envs"].items() for name, arm in task["arms"].items()]
    arms += [(ALL, arm["arm"], arm) for arm in summary["overall"]]
    return {(env, name): arm["comparison"]["verdict"] for env, name, arm in arms if arm["comparison"]}


def ratio_text(figures: dict[str, Any], kind: str, prefix: str = "") -> str:
    value, ends = figures[f"{prefix}{kind}_ratio"], figures[f"{kind}_ratio_interval"]
    if not value:
        return ""
    low, high = ("never" if end is None else f"{end:.2f}" for end in ends)
    left_out, envs = figures.get("envs_without_ratios"), figures.get("envs", ())
    return f"{value:.2f} [{low}, {high}]" + (f" ({len(envs) - len(left_out)} of {len(envs)})" if left_out else "")


def table(summary: dict[str, Any], costs: bool) -> str:
    rows, judged, kinds = [], verdicts(summary), ("steps", "seconds") * costs
    for env, task in summary["envs"].items():
        for name, arm in task["arms"].items():
            final = "{} [{}, {}]".format(*(figure_text(arm["final"][key]) for key in ("value", "low", "high")))
            never = "never" if arm["steps_to_target"]["value"] is None else ""
            ratios = [never or ratio_text(arm, kind) for kind in kinds]
            rows.append((env, name, [str(len(arm["seeds"])), final, *ratios]))
    for arm in summary["overall"]:
        if len(arm["envs"]) > 1:
            rows.append((ALL, arm["arm"], ["", "", *(ratio_text(arm, kind, "median_") for kind in kinds)]))
    header = ["Task", "Arm", "Seeds", "Final IQM", *["Steps", "Time"] * costs, f"Against {summary['baseline']}"]
    lines = [header, ["---"] * len(header)]
    for index, (env, name, figures) in enumerate(rows):
        label = "" if index and rows[index - 1][0] == env else env.removeprefix("sb3_vr/")
        lines.append([label, name, *figures, judged.get((env, name), "")])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def origin(file: Path) -> str:
    runs = [run for run in map(json.loads, file.read_bytes().splitlines()[1:]) if "versions" in run]
    seeds, commits = [run["seed"] for run in runs], sorted({run["versions"].get("commit", "unknown") for run in runs})
    return f"Study `{file.stem}`: seeds {min(seeds)} to {max(seeds)}, commit {' and '.join(commits)}"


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
    figure.legend(
        lines.values(), lines, loc="outside lower center", ncols=min(len(lines), 2 * len(runs)), frameon=False
    )
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def block(match: re.Match[str]) -> str:
    name = match["name"]
    file = ROOT / "benchmarks" / "results" / f"{name}.jsonl"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "sb3_vr", "report", file, "-o", folder], check=True, capture_output=True)
        summary = json.loads(Path(folder, "summary.json").read_text())
        plot(Path(folder, "curves.csv"), PAGE.parent / "plots" / f"{name}.png")
    caption = f"{origin(file)}; [learning curves](plots/{name}.png)."
    return f"{match['marker']}\n\n{table(summary, bool(match['costs']))}\n\n{caption}\n<!-- end -->"


if __name__ == "__main__":
    wanted = sys.argv[1:]
    text = BLOCK.sub(
        lambda match: match[0] if wanted and match["name"] not in wanted else block(match), PAGE.read_text("utf-8")
    )
    PAGE.write_text(text, "utf-8")

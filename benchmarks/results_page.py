"""Rebuild the tables and plots of docs/results.md from the recorded runs in benchmarks/results.

    python benchmarks/results_page.py [STUDY ...]

A study's block lies between ``<!-- study NAME -->`` and ``<!-- end -->``; ``<!-- study NAME against ARM -->`` adds each
arm's verdict against that one. The text around the blocks is not generated.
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
BLOCK = re.compile(r"(?P<marker><!-- study (?P<name>\S+)(?: against (?P<other>[^>]+))? -->).*?<!-- end -->", re.S)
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


def table(summaries: list[dict[str, Any]]) -> str:
    """The figures of the first summary, and the verdicts of each against its own baseline."""
    rows = []
    for env, task in summaries[0]["envs"].items():
        for name, arm in task["arms"].items():
            final = "{} [{}, {}]".format(*(figure_text(arm["final"][key]) for key in ("value", "low", "high")))
            never = "never" if arm["steps_to_target"]["value"] is None else ""
            ratios = [never or ratio_text(arm, kind) for kind in ("steps", "seconds")]
            rows.append((env, name, [str(len(arm["seeds"])), final, *ratios]))
    for arm in summaries[0]["overall"]:
        if len(arm["envs"]) > 1:
            ratios = [ratio_text(arm, kind, "median_") for kind in ("steps", "seconds")]
            rows.append((ALL, arm["arm"], ["", "", *ratios]))
    header = ["Task", "Arm", "Seeds", "Final IQM", "Steps", "Time", *(f"Against {s['baseline']}" for s in summaries)]
    lines, judged = [header, ["---"] * len(header)], list(map(verdicts, summaries))
    for index, (env, name, figures) in enumerate(rows):
        label = "" if index and rows[index - 1][0] == env else env.removeprefix("sb3_vr/")
        lines.append([label, name, *figures, *(each.get((env, name), "") for each in judged)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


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
    name, other = match["name"], match["other"]
    summaries = []
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sb3_vr", "report", str(ROOT / "benchmarks" / "results" / name), "-o", folder]
        for flags in [["--baseline", other], []] if other else [[]]:
            subprocess.run(command + flags, check=True, stdout=subprocess.DEVNULL)
            summaries.insert(0, json.loads(Path(folder, "summary.json").read_text()))
        plot(Path(folder, "curves.csv"), PAGE.parent / "plots" / f"{name}.png")
    return f"{match['marker']}\n![Learning curves](plots/{name}.png)\n\n{table(summaries)}\n<!-- end -->"


if __name__ == "__main__":
    wanted = sys.argv[1:]
    text = BLOCK.sub(
        lambda match: match[0] if wanted and match["name"] not in wanted else block(match), PAGE.read_text("utf-8")
    )
    PAGE.write_text(text, "utf-8")

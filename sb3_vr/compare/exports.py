"""The report's figures for other programs: two CSV files by seed, and a JSON summary."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from sb3_vr.compare import stats
from sb3_vr.compare.analysis import Analysis
from sb3_vr.compare.folder import FORMAT

_CURVE_COLUMNS = ("steps", "wall_seconds", "cpu_seconds", "score", "grad_variance_plain", "grad_variance_corrected")
_SCORE_COLUMNS = (
    "env", "arm", "seed", "status", "final_score", "normalised_score", "steps", "wall_seconds", "cpu_seconds",
    "steps_to_target", "seconds_to_target", "error",
)  # fmt: skip


def _field(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run these as formulas.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if value is None or not math.isfinite(value) else f"{value:.10g}"


def _csv(columns: Iterable[str], rows: Iterable[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _field(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _score_rows(analysis: Analysis) -> Iterator[dict[str, Any]]:
    for env in analysis.envs:
        target = env.baseline.final.value if env.baseline else math.nan
        for name, arm in env.arms.items():
            finals = dict(zip(arm.seeds, arm.finals, strict=True)) if arm.seeds else {}
            for seed in arm.cell.seeds:
                row: dict[str, Any] = {"env": env.name, "arm": name, "seed": seed, "status": "pending"}
                if seed in arm.runs.failed:
                    row |= {"status": "failed", "error": arm.runs.failed[seed].splitlines()[0]}
                elif seed in finals:
                    curve = {key: np.array(column) for key, column in arm.runs.finished[seed]["curve"].items()}
                    row |= {key: curve[key][-1] for key in ("steps", "wall_seconds", "cpu_seconds")} | {
                        "status": "finished",
                        "final_score": finals[seed],
                        "normalised_score": float(stats.normalised_score(finals[seed], target, env.random_score)),
                        "steps_to_target": float(stats.first_reached(curve["score"], target, curve["steps"])),
                        "seconds_to_target": float(stats.first_reached(curve["score"], target, curve["wall_seconds"])),
                    }
                yield row


def scores_csv(analysis: Analysis) -> bytes:
    """One row for each planned run."""
    return _csv(_SCORE_COLUMNS, _score_rows(analysis))


def curves_csv(analysis: Analysis) -> bytes:
    """One row for each evaluation of each finished run."""
    rows = (
        {"env": arm.cell.env, "arm": arm.cell.arm, "seed": seed}
        | {key: result["curve"][key][point] for key in _CURVE_COLUMNS if key in result["curve"]}
        for arm in analysis.cells
        for seed, result in arm.runs.finished.items()
        for point in range(len(result["curve"]["steps"]))
    )
    return _csv(("env", "arm", "seed", *_CURVE_COLUMNS), rows)


def summary_json(analysis: Analysis) -> bytes:
    """The figures of the tables, unrounded. ``null`` stands for unknown, and for a target never reached."""
    envs = {
        env.name: {
            "random_score": env.random_score,
            "arms": {
                name: {
                    "seeds": arm.seeds,
                    "failed_seeds": list(arm.runs.failed),
                    "final": asdict(arm.final),
                    "normalised": arm.normalised,
                    "comparison": asdict(arm.comparison) if arm.comparison else None,
                    "steps_to_target": asdict(arm.steps_to_target),
                    "seconds_to_target": asdict(arm.seconds_to_target),
                    "steps_ratio": arm.steps_ratio.estimate.value,
                    "seconds_ratio": arm.seconds_ratio.estimate.value,
                    "steps_ratio_interval": astuple(arm.steps_ratio.estimate)[1:],
                    "seconds_ratio_interval": astuple(arm.seconds_ratio.estimate)[1:],
                    "variance_ratio": arm.variance_ratio,
                }
                for name, arm in env.arms.items()
            },
        }
        for env in analysis.envs
    }
    head = {"format": FORMAT, "baseline": analysis.baseline, "final_share": analysis.final_share}
    content = json.dumps(head | {"overall": list(map(asdict, analysis.overall)), "envs": envs})
    return json.dumps(json.loads(content, parse_constant=lambda _: None), indent=1).encode()

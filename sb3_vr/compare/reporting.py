"""Write a study's report: to the terminal, and as a page, plots and data files."""

import base64
import json
import re
import textwrap
from pathlib import Path
from typing import Any

import jinja2
import rich.box
import rich.table
import yaml
from rich.console import Console
from rich.text import Text

from sb3_vr.compare import exports, packing, plots, stats, wording
from sb3_vr.compare.analysis import Analysis, ArmOnEnv, analyse
from sb3_vr.compare.folder import REPORT_FILES, StudyFolder, slug, write_whole
from sb3_vr.compare.study import StudyError

_COLOURS = {stats.BETTER: "green", stats.WORSE: "red"}


def write_report(
    folder: StudyFolder,
    console: Console,
    baseline: str | None = None,
    final_share: float | None = None,
    output: Path | None = None,
) -> Analysis:
    """Each file is replaced whole, so this is safe while the study trains."""
    analysis, output = analyse(folder, baseline, final_share), output or folder.path
    ours = output.resolve() == folder.path.resolve() or _holds_a_report_alone(output)
    if not ours and (taken := [name for name in REPORT_FILES if (output / name).exists()]):
        raise StudyError(f"{output} holds {taken[0]}, which is not from a report of this study. Use another folder.")
    overall_plot, env_plots = plots.draw_all(analysis)
    files = {
        "summary.json": exports.summary_json(analysis),
        "runs.jsonl": packing.pack(folder),
        "scores.csv": exports.scores_csv(analysis),
        "curves.csv": exports.curves_csv(analysis),
        "report.html": _page(analysis, folder.path.resolve().name, overall_plot, env_plots),
        **{f"plots/env-{slug(env)}.png": png for env, png in env_plots.items()},
        **({"plots/overall.png": overall_plot} if overall_plot else {}),
    }
    for name, data in files.items():
        write_whole(output / name, data)
    _print(analysis, console)
    console.print(f"\nReport: {output / 'report.html'}", soft_wrap=True)
    return analysis


def _holds_a_report_alone(folder: Path) -> bool:
    """Whether ``report -o`` wrote here. Another study's own report is not ours to replace."""
    try:
        keys = set(json.loads((folder / "summary.json").read_bytes()))
    except OSError, TypeError, ValueError:
        return False
    return keys == {"format", "baseline", "final_share", "overall", "envs"} and not (folder / "study.json").exists()


def _print(analysis: Analysis, console: Console) -> None:
    """The verdicts go last, where the eye lands."""
    for env in analysis.envs:
        _print_table(wording.score_table(env, analysis.baseline), console)
        _print_table(wording.cost_table(env), console)
    _print_table(wording.overall_table(analysis), console)
    console.print()
    for line, _ in wording.failures(analysis):
        console.print(f"Failed: {line}", style="red", soft_wrap=True)
    for caution in wording.cautions(analysis):
        console.print(caution, style="yellow", soft_wrap=True)
    for verdict, sentence in wording.findings(analysis):
        console.print(sentence, style=f"bold {_COLOURS.get(verdict, '')}", soft_wrap=True)


def _print_table(table: wording.Table, console: Console) -> None:
    if not table.rows:
        return
    if not console.is_terminal:  # a log file has no edge to wrap at
        console.width = 400
    narrow = sum(max(map(len, column)) + 2 for column in zip(table.header, *table.rows, strict=True)) > console.width
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 0 if narrow else 1, 0, 0))
    for heading in table.header:
        shown.add_column(textwrap.fill(heading, 10) if narrow else heading, overflow="fold")
    for name, *figures in table.rows:
        # Where the line is too long, intervals go under their values.
        texts = [re.sub(r" (?=[\[(]|differ|seeds)|(?<=x,) ", "\n", each) if narrow else each for each in figures]
        shown.add_row(Text(name), *(Text(text, _COLOURS.get(text, "")) for text in texts))
    console.print(f"\n{table.title}", style="bold")
    console.print(shown)


def _record(arm: ArmOnEnv) -> str:
    cell = arm.cell
    record: dict[str, Any] = {
        "seeds": cell.seeds,
        **cell.settings,
        "algorithm's defaults": cell.declared | cell.defaults,
        **cell.task,
    }
    if arm.seeds:
        record["wrappers kept in evaluation"] = arm.runs.finished[arm.seeds[0]]["evaluation_wrappers"]
    return yaml.safe_dump(record, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)


def _page(analysis: Analysis, title: str, overall_plot: bytes | None, env_plots: dict[str, bytes]) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sb3_vr.compare", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html.jinja").render(
        title=title,
        analysis=analysis,
        wording=wording,
        stats=stats,
        record=_record,
        overall_plot=overall_plot,
        env_plots=env_plots,
        hardware=sorted({result["hardware"] for result in analysis.results}),
    )
    return page.encode(errors="replace")

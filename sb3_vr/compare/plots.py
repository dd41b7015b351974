"""The report's plots, as PNG bytes. No pyplot, so no window and no global figure."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from sb3_vr.compare.analysis import Analysis, ArmOnEnv, EnvResult
from sb3_vr.compare.stats import Estimate

# Dark grey for the baseline, then colours that stay apart for colour-blind readers.
_COLOURS = ("#444444", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933")
_DASHES = ("-", "--", "-.", ":")
_STYLE: Any = {
    "text.parse_math": False,  # a name may hold a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1.0,  # spares matplotlib a slow search for the title's place
    "axes.titlesize": 11,
    "grid.color": "#e8e8e8",
    "font.size": 10,
}
_PANEL_WIDTH, _PANEL_HEIGHT = 4.0, 3.1


def draw_all(analysis: Analysis) -> tuple[bytes | None, dict[str, bytes]]:
    """The plot over all envs, if there are several and any arm can be compared, and one for each env that has a run."""
    looks = {
        arm: {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}
        for index, arm in enumerate(analysis.arms)
    }
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        by_env = {env.name: _env_plot(env, looks) for env in analysis.envs if any(a.seeds for a in env.arms.values())}
        return _overall_plot(analysis, looks) if analysis.overall and len(analysis.envs) > 1 else None, by_env


def _short(name: str) -> str:
    return name if len(name) <= 36 else f"{name[:20]}…{name[-15:]}"


def _figure(title: str, panels: int, looks: dict[str, Any]) -> tuple[Figure, list[Axes]]:
    """A row of panels over a legend. The margins are fixed, since a layout engine doubles the time to draw."""
    width, labels = _PANEL_WIDTH * panels, [_short(name) for name in looks]
    columns = min(len(labels), max(int(width / (0.8 + 0.09 * max(map(len, labels)))), 1))
    legend_height = 0.24 * -(-len(labels) // columns) + 0.1
    height = _PANEL_HEIGHT + 0.6 + legend_height
    figure = Figure(figsize=(width, height), dpi=100)
    margins = {"left": 0.85 / width, "right": 1 - 0.2 / width, "top": 1 - 0.65 / height, "wspace": 0.26}
    axes = figure.subplots(1, panels, gridspec_kw=margins | {"bottom": (0.55 + legend_height) / height})
    figure.suptitle(title, fontweight="bold", y=1 - 0.1 / height)
    handles = [Line2D([], [], linewidth=2.5, **look) for look in looks.values()]
    legend = figure.legend(handles, ["arm"] * len(labels), loc="lower center", ncols=columns, frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # the legend itself would drop a name that starts with an underscore
    for panel in axes:
        panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return figure, list(axes)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()


def _whisker(panel: Axes, place: float, estimate: Estimate, colour: str) -> None:
    panel.plot([place, place], [estimate.low, estimate.high], color=colour, linewidth=2)
    panel.plot([place], [estimate.value], "D", color=colour)


def _env_plot(env: EnvResult, looks: dict[str, Any]) -> bytes:
    arms = {name: arm for name, arm in env.arms.items() if arm.seeds}
    logged = {name: arm for name, arm in arms.items() if (arm.column("grad_variance_plain") > 0).any()}
    figure, panels = _figure(env.name, 4 if logged else 3, {name: looks[name] for name in arms})
    by_steps, by_time, final = panels[:3]
    for place, (name, arm) in enumerate(arms.items()):
        colour = looks[name]["color"]
        for panel, positions in ((by_steps, arm.steps), (by_time, arm.seconds)):
            panel.plot(positions, arm.curve, **looks[name])
            panel.fill_between(positions, *arm.band, color=colour, alpha=0.15, linewidth=0)
        _whisker(final, place - 0.15, arm.final, colour)
        final.plot(place + np.linspace(0.02, 0.25, len(arm.finals)), arm.finals, ".", color=colour, alpha=0.6)
    for panel in panels[:3] if env.baseline else ():
        panel.axhline(env.baseline.final.value, color="#888888", linestyle=":", linewidth=1)  # type: ignore[union-attr]
    by_steps.set(title="Score by steps", xlabel="environment steps", ylabel="return (IQM, 95% interval)")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set(title="Score by wall time", xlabel="seconds of training")
    final.set(title="Final score", xlabel="IQM, interval and each seed", xticks=[], xlim=(-0.7, len(arms) - 0.3))
    if logged:
        _variance_panel(panels[3], logged, looks)
    return _png(figure)


def _variance_panel(panel: Axes, arms: dict[str, ArmOnEnv], looks: dict[str, Any]) -> None:
    for name, arm in arms.items():
        for kind, dashes in (("plain", ":"), ("corrected", "-")):
            values = arm.variance(kind)
            known = values > 0
            panel.plot(arm.steps[known], values[known], f".{dashes}", color=looks[name]["color"], markersize=3)
    panel.set(title="Gradient variance (dotted: plain)", xlabel="environment steps", yscale="log")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    # The usual labels of a log axis are mathtext, which is off.
    panel.yaxis.set_major_formatter(matplotlib.ticker.LogFormatter())
    panel.yaxis.set_minor_formatter(matplotlib.ticker.LogFormatter(minor_thresholds=(1, 0.4)))


def _overall_plot(analysis: Analysis, looks: dict[str, Any]) -> bytes:
    shown = {overall.arm: looks[overall.arm] for overall in analysis.overall}
    figure, panels = _figure(f"All envs, against {_short(analysis.baseline)} (95% intervals)", 3, shown)
    for place, overall in enumerate(analysis.overall):
        estimates = (overall.comparison.improvement, overall.normalised_mean, overall.normalised_median)
        for panel, estimate in zip(panels, estimates, strict=True):
            _whisker(panel, place, estimate, looks[overall.arm]["color"])
    titles = ("Probability of improvement", "Mean normalised score", "Median normalised score")
    for panel, title, level in zip(panels, titles, (0.5, 1.0, 1.0), strict=True):
        panel.axhline(level, color="#888888", linestyle=":", linewidth=1)
        panel.set(title=title, xticks=[], xlim=(-0.7, len(shown) - 0.3))
        panel.yaxis.set_major_formatter(PercentFormatter(1.0))
    panels[0].set_ylim(-0.03, 1.03)
    return _png(figure)

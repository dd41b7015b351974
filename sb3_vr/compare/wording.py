"""The report's sentences and tables, as plain text for the terminal and the page to lay out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sb3_vr.compare import stats
from sb3_vr.compare.analysis import Analysis, ArmOnEnv, Comparison, EnvResult
from sb3_vr.compare.stats import Estimate

NOTHING = "-"


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _count(value: float) -> str:
    unit, size = ("M", 1e6) if value >= 999_500 else ("k", 1e3) if value >= 1e3 else ("", 1)
    return f"{value / size:.3g}{unit}"


def _seconds(value: float) -> str:
    return f"{number(value)} s"


def _shown(value: float, form: Callable[[float], str]) -> str:
    return NOTHING if math.isnan(value) else "never" if math.isinf(value) else form(value)


def _ranged(estimate: Estimate, form: Callable[[float], str]) -> str:
    if math.isnan(estimate.low) or math.isinf(estimate.low):
        return _shown(estimate.value, form)
    return f"{_shown(estimate.value, form)} [{form(estimate.low)}, {_shown(estimate.high, form)}]"


_percent, _times, _chance = "{:.0%}".format, "{:.2f}x".format, "{:.2f}".format


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def _of_envs(text: str, envs: list[str], left_out: list[str]) -> str:
    return f"{text} ({len(envs) - len(left_out)} of {len(envs)} envs)" if left_out and text != NOTHING else text


def _judged(comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return [NOTHING, NOTHING]
    return [_ranged(comparison.improvement, _chance), f"{_p(comparison.p_value)} ({_p(comparison.holm_p_value)})"]


def score_table(env: EnvResult, baseline: str) -> Table:
    rows = []
    for name, arm in env.arms.items():
        verdict = "baseline" if name == baseline else arm.comparison.verdict if arm.comparison else stats.TOO_FEW
        seeds = str(len(arm.seeds)) + (f" of {len(arm.cell.seeds)}" if len(arm.seeds) < len(arm.cell.seeds) else "")
        normalised = _shown(arm.normalised, _percent)
        rows.append([name, verdict, seeds, _ranged(arm.final, number), normalised, *_judged(arm.comparison)])
    return Table(env.name, ["Arm", "Verdict", "Seeds", "Final IQM", "Normalised", "P(improve)", "p (Holm)"], rows)


def cost_table(env: EnvResult) -> Table:
    header = [
        "Arm",
        "Steps to target",
        "Time to target",
        "Steps vs baseline",
        "Time vs baseline",
        "Steps",
        "Wall",
        "CPU",
        "Variance kept",
    ]
    rows = [
        [
            name,
            _ranged(arm.steps_to_target, _count),
            _ranged(arm.seconds_to_target, _seconds),
            _ranged(arm.steps_ratio.estimate, _times),
            _ranged(arm.seconds_ratio.estimate, _times),
            _count(arm.steps[-1]),
            _seconds(arm.seconds[-1]),
            _seconds(arm.cpu_seconds[-1]),
            _shown(arm.variance_ratio, _percent),
        ]
        for name, arm in env.arms.items()
        if arm.seeds
    ]
    if all(row[-1] == NOTHING for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    target = f" (target: the baseline's final IQM, {number(env.baseline.final.value)})" if env.baseline else ""
    return Table(f"Cost on {env.name}{target}", header, rows)


def overall_table(analysis: Analysis) -> Table:
    header = ["Arm", "Verdict", "Envs", "Normalised mean", "Normalised median", "P(improve)", "p (Holm)"]
    rows = [
        [
            overall.arm,
            overall.comparison.verdict,
            str(len(overall.envs)),
            *(
                _of_envs(_ranged(each, _percent), overall.envs, overall.envs_without_normalised)
                for each in (overall.normalised_mean, overall.normalised_median)
            ),
            *_judged(overall.comparison),
            *(
                _of_envs(_ranged(each, _times), overall.envs, overall.envs_without_ratios)
                for each in (
                    Estimate(overall.median_steps_ratio, *overall.steps_ratio_interval),
                    Estimate(overall.median_seconds_ratio, *overall.seconds_ratio_interval),
                )
            ),
        ]
        for overall in analysis.overall
        if len(analysis.envs) > 1
    ]
    return Table(f"All envs, against {analysis.baseline}", [*header, "Steps to target", "Time to target"], rows)


def _unequal_steps(arm: ArmOnEnv, baseline: ArmOnEnv | None) -> float | None:
    """The arm's steps over the baseline's, unless they are within 5%. Whole rollouts overshoot a budget."""
    ratio = arm.steps[-1] / baseline.steps[-1] if baseline and arm.seeds else 1.0
    return ratio if abs(ratio - 1) > 0.05 else None


def findings(analysis: Analysis) -> Iterator[tuple[str, str]]:
    """For each arm, its verdict and the sentence that says it."""
    baseline, envs = analysis.baseline, {env.name: env for env in analysis.envs}
    for overall in analysis.overall:
        name, verdict = overall.arm, overall.comparison.verdict
        arms = {env: envs[env].arms[name] for env in overall.envs}
        where = f"on {overall.envs[0]}" if len(arms) == 1 else f"over {len(arms)} envs"
        sentence = {
            stats.BETTER: f"{name} is better than {baseline} {where}.",
            stats.WORSE: f"{name} is worse than {baseline} {where}.",
            stats.UNCLEAR: f"No clear difference between {name} and {baseline} {where}.",
            stats.TOO_FEW: f"Too few seeds to judge {name} against {baseline} {where}: "
            f"a verdict needs {stats.MIN_SEEDS} finished seeds of each.",
        }[verdict]
        for word in (stats.BETTER, stats.WORSE) if len(arms) > 1 else ():
            if names := [env for env, arm in arms.items() if arm.comparison and arm.comparison.verdict == word]:
                sentence += f" Taken one by one, it is {word} on {', '.join(names)}."
        ratios = {env: _unequal_steps(arm, envs[env].baseline) for env, arm in arms.items()}
        if unequal := [f"{ratio:.2f}x on {env}" for env, ratio in ratios.items() if ratio]:
            sentence += f" It did not train for as many steps as the baseline did: {', '.join(unequal)}."
        yield verdict, sentence


def failures(analysis: Analysis) -> Iterator[tuple[str, str]]:
    """For each failed run, a line that names it, and its whole error."""
    for arm in analysis.cells:
        for seed, error in arm.runs.failed.items():
            yield f"{arm.cell.arm} on {arm.cell.env}, seed {seed}: {error.splitlines()[0]}", error


def _baseline_learned_little(env: EnvResult) -> bool:
    if env.baseline is None:
        return False
    final, untrained = env.baseline.final, max(arm.curve[0] for arm in env.arms.values() if arm.seeds)
    return final.low <= env.random_score or final.value <= max(env.random_score, untrained)


def cautions(analysis: Analysis) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    cells, results = analysis.cells, analysis.results
    planned, failed = sum(len(arm.cell.seeds) for arm in cells), sum(len(arm.runs.failed) for arm in cells)
    if len(results) + failed < planned:
        yield f"The study is unfinished: {len(results)} of {planned} runs are in. Its verdicts can still change."
    if failed:
        yield f"{failed} of {planned} runs failed. They are not in the scores, and count against their arm's win."
    if len(analysis.arms) == 1:
        yield "The study has one arm, so there is nothing to compare."
    judged = [arm.comparison for arm in cells if arm.comparison and arm.comparison.verdict != stats.TOO_FEW]
    if fragile := sum(each.verdict != stats.UNCLEAR and each.holm_p_value > stats.LEVEL for each in judged):
        yield (
            f"Up to 1 in 20 comparisons of equal arms is called different, and this study makes {len(judged)}. "
            f"Holm's correction for that would withdraw {fragile} of its verdicts on single envs."
        )
    if weak := [env.name for env in analysis.envs if _baseline_learned_little(env)]:
        yield (
            f"The baseline is not clearly above random or untrained play on {', '.join(weak)}, "
            "so normalised scores and steps to target say little there."
        )
    if mixed := [
        package for package, releases in versions(analysis).items() if len(releases) > 1 and package != "commit"
    ]:
        yield f"The runs were made with different versions of {', '.join(mixed)}."
    if len({result["hardware"] for result in results}) > 1:
        yield "The runs were made on different hardware, so their times may not be comparable."


def versions(analysis: Analysis) -> dict[str, list[str]]:
    found: dict[str, set[str]] = {}
    for result in analysis.results:
        for package, release in result["versions"].items():
            found.setdefault(package, set()).add(release)
    return {package: sorted(releases) for package, releases in found.items()}

"""From a study's folder to the figures of its report."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sb3_vr.compare import stats
from sb3_vr.compare.folder import Cell, Runs, StudyFolder
from sb3_vr.compare.stats import Estimate
from sb3_vr.compare.study import StudyError


@dataclass
class Comparison:
    """An arm against the baseline, on one env or on several."""

    verdict: str
    improvement: Estimate
    p_value: float
    holm_p_value: float = math.nan


@dataclass(frozen=True)
class Ratio:
    """What an arm needs to reach the target, over what the baseline needs; and the same in each bootstrap draw."""

    estimate: Estimate = field(default_factory=Estimate)
    resampled: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, arm: np.ndarray, baseline: np.ndarray, seeds: int) -> Ratio:
        """The first entries are the observed ones."""
        if not 0 < baseline[0] < math.inf:
            return cls()
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.where(arm == baseline, 1.0, arm / baseline)
        return cls(stats.estimate(ratios[0], ratios[1:], seeds), ratios[1:])

    @classmethod
    def median(cls, ratios: list[Ratio], seeds: int) -> Estimate:
        known = [each for each in ratios if each.resampled.size]
        if not known:
            return Estimate()
        value = np.median([each.estimate.value for each in known])
        return stats.estimate(value, np.median([each.resampled for each in known], axis=0), seeds)


class ArmOnEnv:
    """The finished runs of one cell. The figures that need the baseline are NaN until ``compare_with``."""

    def __init__(self, cell: Cell, runs: Runs, final_share: float) -> None:
        self.cell, self.runs, self.seeds = cell, runs, list(runs.finished)
        self.final = self.steps_to_target = self.seconds_to_target = Estimate()
        self.normalised, self.steps_ratio, self.seconds_ratio = math.nan, Ratio(), Ratio()
        self.comparison: Comparison | None = None
        self.needed: list[np.ndarray] = []  # steps and seconds to the target: as observed, then in each draw
        if not self.seeds:
            return
        curves = self.column("score")
        self.steps, self.seconds, self.cpu_seconds = (
            np.median(self.column(name), axis=0) for name in ("steps", "wall_seconds", "cpu_seconds")
        )
        self.finals = curves[:, -max(round(final_share * (curves.shape[1] - 1)), 1) :].mean(axis=1)
        # Each cell has its own stream, so that its intervals do not move when other runs finish.
        rng = np.random.default_rng(list(f"{cell.env} {cell.arm}".encode()))
        resampled = stats.resampled_iqm(np.c_[curves, self.finals], rng)
        self._resampled_curves, self.resampled_finals = resampled[:, :-1], resampled[:, -1]
        self.curve, self.band = stats.iqm(curves), stats.interval(self._resampled_curves, len(self.seeds))
        self.final = stats.iqm_estimate(self.finals, self.resampled_finals)

    def column(self, name: str) -> np.ndarray:
        """(seeds, points), with NaN where nothing was logged."""
        curves = [result["curve"] for result in self.runs.finished.values()]
        return np.array([curve.get(name, [None] * len(curve["steps"])) for curve in curves], dtype=float)

    def variance(self, kind: str) -> np.ndarray:
        """The median over seeds of the ``plain`` or ``corrected`` gradient variance, at each point."""
        return np.array([_median(point) for point in self.column(f"grad_variance_{kind}").T])

    @property
    def variance_ratio(self) -> float:
        """Corrected over plain gradient variance: the median over all seeds and points."""
        plain = self.column("grad_variance_plain")
        return _median(self.column("grad_variance_corrected") / np.where(plain > 0, plain, math.nan))

    def compare_with(self, baseline: ArmOnEnv, random_score: float) -> None:
        """The baseline goes first, against itself: it often reaches its final score long before its end."""

        seeds = min(len(self.seeds), len(baseline.seeds))
        curves, targets = (
            np.vstack([self.curve, self._resampled_curves]),
            np.r_[baseline.final.value, baseline.resampled_finals],
        )
        self.needed = [stats.first_reached(curves, targets, positions) for positions in (self.steps, self.seconds)]
        self.steps_to_target, self.seconds_to_target = (
            stats.estimate(each[0], each[1:], seeds) for each in self.needed
        )
        if baseline.needed[0][0] > 0:
            ratio = partial(Ratio.of, seeds=seeds)
            self.steps_ratio, self.seconds_ratio = map(ratio, self.needed, baseline.needed, strict=True)
        self.normalised = float(stats.normalised_score(self.final.value, baseline.final.value, random_score))
        if self is not baseline:
            self.comparison = _compare([(self, baseline)])


@dataclass
class EnvResult:
    name: str
    arms: dict[str, ArmOnEnv]
    random_score: float
    baseline: ArmOnEnv | None  # None until it has a finished run


@dataclass
class Overall:
    """An arm over all the envs on which it and the baseline have runs."""

    arm: str
    envs: list[str]
    comparison: Comparison
    normalised_mean: Estimate
    normalised_median: Estimate
    median_steps_ratio: float
    median_seconds_ratio: float
    steps_ratio_interval: tuple[float, float]
    seconds_ratio_interval: tuple[float, float]
    # Where the baseline learns nothing, or has its final score from the start, these figures have no meaning.
    envs_without_normalised: list[str]
    envs_without_ratios: list[str]


@dataclass
class Analysis:
    baseline: str
    final_share: float
    arms: list[str]
    envs: list[EnvResult]
    overall: list[Overall] = field(default_factory=list)

    @property
    def cells(self) -> list[ArmOnEnv]:
        return [arm for env in self.envs for arm in env.arms.values()]

    @property
    def results(self) -> list[dict[str, Any]]:
        return [result for arm in self.cells for result in arm.runs.finished.values()]


def analyse(folder: StudyFolder, baseline: str | None = None, final_share: float | None = None) -> Analysis:
    """Read a study, finished or not. It needs no model and no env."""
    plan = folder.read_plan()
    if plan is None:
        raise StudyError(f"{folder.path} holds no study.json. Give the folder that 'sb3-vr compare -o' wrote.")
    baseline = plan.baseline if baseline is None else baseline
    final_share = plan.final_share if final_share is None else final_share
    arms = sorted(dict.fromkeys(cell.arm for cell in plan.cells), key=lambda arm: arm != baseline)
    if baseline not in arms:
        raise StudyError(f"The baseline {baseline!r} is not an arm. Choose from {', '.join(map(repr, arms))}.")
    by_env: dict[str, dict[str, ArmOnEnv]] = {cell.env: {} for cell in plan.cells}
    for cell in sorted(plan.cells, key=lambda cell: arms.index(cell.arm)):
        by_env[cell.env][cell.arm] = ArmOnEnv(cell, folder.read_runs(cell), final_share)
    analysis = Analysis(baseline, final_share, arms, [_env_result(*entry, baseline) for entry in by_env.items()])
    shared = defaultdict(list)
    for env in analysis.envs:
        for name, arm in env.arms.items():
            if arm.comparison:
                shared[name].append(env)
    analysis.overall = [_overall(arm, shared[arm], baseline) for arm in arms if arm in shared]
    _adjust([arm.comparison for arm in analysis.cells if arm.comparison])
    _adjust([overall.comparison for overall in analysis.overall])
    return analysis


def _env_result(name: str, arms: dict[str, ArmOnEnv], baseline: str) -> EnvResult:
    # Arms that share a seed played the same random episodes.
    by_seed = {seed: result["random_score"] for arm in arms.values() for seed, result in arm.runs.finished.items()}
    random_score = float(np.mean(list(by_seed.values()))) if by_seed else math.nan
    reference = arms[baseline] if baseline in arms and arms[baseline].seeds else None
    for arm in arms.values():
        if reference and arm.seeds:
            arm.compare_with(reference, random_score)
    return EnvResult(name, arms, random_score, reference)


def _compare(pairs: list[tuple[ArmOnEnv, ArmOnEnv]]) -> Comparison:
    scores = [(arm.finals, baseline.finals) for arm, baseline in pairs]
    failures = [(len(arm.runs.failed), len(baseline.runs.failed)) for arm, baseline in pairs]
    verdict, p_value = stats.verdict(scores, failures, [_gaps(*pair) for pair in pairs])
    differs = None if verdict == stats.TOO_FEW else verdict != stats.UNCLEAR
    return Comparison(verdict, stats.probability_of_improvement(scores, differs), p_value)


def _gaps(arm: ArmOnEnv, baseline: ArmOnEnv) -> np.ndarray:
    _, own, other = np.intersect1d(arm.seeds, baseline.seeds, return_indices=True)
    ours, theirs = arm.finals[own], baseline.finals[other]
    return np.where(np.isclose(ours, theirs, rtol=1e-6, atol=0), 0.0, ours - theirs)


def _overall(name: str, envs: list[EnvResult], baseline: str) -> Overall:
    pairs = [(env.arms[name], env.arms[baseline]) for env in envs]
    mean = median = Estimate()
    if scored := [env for env in envs if math.isfinite(env.arms[name].normalised)]:
        scores = [env.arms[name].normalised for env in scored]
        resampled = np.array(
            [
                stats.normalised_score(
                    env.arms[name].resampled_finals, env.arms[baseline].resampled_finals, env.random_score
                )
                for env in scored
            ]
        )
        resampled = resampled[:, np.isfinite(resampled).all(axis=0)]
        seeds = min(len(arm.seeds) for pair in pairs for arm in pair) if resampled.size else 0
        mean = stats.estimate(np.mean(scores), resampled.mean(axis=0), seeds)
        median = stats.estimate(np.median(scores), np.median(resampled, axis=0), seeds)
    fewest = min(len(arm.seeds) for pair in pairs for arm in pair)
    steps = Ratio.median([arm.steps_ratio for arm, _ in pairs], fewest)
    seconds = Ratio.median([arm.seconds_ratio for arm, _ in pairs], fewest)
    return Overall(
        name, [env.name for env in envs], _compare(pairs), mean, median, steps.value, seconds.value,
        (steps.low, steps.high), (seconds.low, seconds.high),
        [env.name for env in envs if env not in scored],
        [env.name for env in envs if not env.arms[name].steps_ratio.resampled.size],
    )  # fmt: skip


def _adjust(family: list[Comparison]) -> None:
    for comparison, adjusted in zip(family, stats.holm([each.p_value for each in family]), strict=True):
        comparison.holm_p_value = float(adjusted)


def _median(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if known.size else math.nan

"""Statistics for a handful of seeds. Every function takes one value, or one row, for each seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

LEVEL = 0.05
MIN_SEEDS = 5
RESAMPLES = 2_000
PERMUTATIONS = 20_000
# Two tests share the error rate. The rank test gets enough to keep its verdicts at five seeds, where its p-values move
# in steps, and the paired test gets the rest.
_RANK_SHARE = 0.7
# Over several envs, one env's paired test counts for at most this many deviations.
_MOST_DEVIATIONS = 3
# Up to this many seeds, no interval inside their range holds even the median 95 times in 100.
_FEW_SEEDS = 7
BETTER, WORSE, UNCLEAR, TOO_FEW = "better", "worse", "no clear difference", "too few seeds"

# An arm's scores and the baseline's, on one env.
Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. NaN stands for what cannot be given."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def iqm(values: ArrayLike, axis: int = 0) -> np.ndarray:
    """The interquartile mean: the mean without the lowest and the highest quarter, each rounded down."""
    return stats.trim_mean(values, 0.25, axis=axis)


def resampled_iqm(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The IQM of each bootstrap draw of whole seeds: (seeds, ...) -> (RESAMPLES, ...)."""
    draws = rng.integers(len(values), size=(RESAMPLES, len(values)))
    batches = np.array_split(draws, min(1 + values.size // 1_000, RESAMPLES))  # bounds the memory
    return np.concatenate([iqm(values[batch], axis=1) for batch in batches])


def interval(resampled: np.ndarray, seeds: int) -> np.ndarray:
    """The ends of the 95% expanded percentile interval: (RESAMPLES, ...) -> (2, ...).

    Plain percentiles are too narrow for few seeds. The tails are moved out by as much as Student's t interval
    exceeds the normal one with the plug-in variance.
    """
    if seeds < 2:
        return np.full((2, *resampled.shape[1:]), math.nan)
    tail = stats.norm.cdf(math.sqrt(seeds / (seeds - 1)) * stats.t.ppf(LEVEL / 2, seeds - 1))
    return np.quantile(resampled, [tail, 1 - tail], axis=0, method="inverted_cdf")


def estimate(value: ArrayLike, resampled: np.ndarray, seeds: int) -> Estimate:
    return Estimate(float(np.asarray(value)), *map(float, interval(resampled, seeds)))


def iqm_estimate(values: np.ndarray, resampled: np.ndarray) -> Estimate:
    if 1 < len(values) <= _FEW_SEEDS:
        return Estimate(float(iqm(values)), float(values.min()), float(values.max()))
    return estimate(iqm(values), resampled, len(values))


def _chance(rank_sum: np.ndarray, size: int, other_size: int) -> np.ndarray:
    """Mann and Whitney's U as a share of all pairs."""
    return (rank_sum - size * (size + 1) / 2) / (size * other_size)


def _observed_chance(pairs: Sequence[Pair]) -> float:
    return float(np.mean([_chance(stats.rankdata(np.r_[a, b])[: len(a)].sum(), len(a), len(b)) for a, b in pairs]))


def probability_of_improvement(pairs: Sequence[Pair], differs: bool | None = None) -> Estimate:
    """The chance that a run of the arm beats a run of the baseline, ties counting half, averaged over envs.

    The interval is a score interval with Hanley and McNeil's variance, made symmetric in the two arms. Unlike a
    bootstrap, it does not shrink to a point when every run of one arm wins.

    :param differs: what the verdict's own test found. That knows of ties and pairs, and so decides on one half.
    """
    observed, theta = _observed_chance(pairs), np.linspace(0, 1, 2_001)
    spread = (1 - theta) / (2 - theta) + theta / (1 + theta)
    variance = sum(
        theta * (1 - theta) * (1 + ((len(a) + len(b)) / 2 - 1) * spread) / (len(a) * len(b)) for a, b in pairs
    )
    reach = stats.norm.isf(LEVEL / 2) * np.sqrt(variance) / len(pairs)
    reach += sum(0.5 / (len(a) * len(b)) for a, b in pairs) / len(pairs) ** 2  # the chance moves in whole pairs
    plausible = np.r_[theta[np.abs(theta - observed) <= reach], observed]
    if differs:
        plausible = plausible[(plausible - 0.5) * (observed - 0.5) > 0]
    elif differs is not None:
        plausible = np.r_[plausible, 0.5]
    return Estimate(observed, float(plausible.min()), float(plausible.max()))


def _chance_under_relabelling(pair: Pair, rng: np.random.Generator) -> np.ndarray:
    """Over every way to split the runs between the two arms or, if those are too many, over random ones."""
    ranks, size = stats.rankdata(np.concatenate(pair)), len(pair[0])
    if math.comb(len(ranks), size) < PERMUTATIONS:
        sums = np.fromiter(map(sum, combinations(ranks.tolist(), size)), float)
    else:
        batch = np.tile(ranks, (PERMUTATIONS // 20, 1))
        sums = np.concatenate([rng.permuted(batch, axis=1)[:, :size].sum(axis=1) for _ in range(20)])
    return _chance(sums, size, len(pair[1]))


def p_value(pairs: Sequence[Pair]) -> float:
    """A two-sided permutation test of the probability of improvement. Runs change arms only within their env."""
    rng = np.random.default_rng(0)
    nulls = [_chance_under_relabelling(pair, rng) for pair in pairs]
    null = nulls[0] if len(nulls) == 1 else np.mean([rng.choice(each, PERMUTATIONS) for each in nulls], axis=0)
    as_extreme = np.count_nonzero(np.abs(null - 0.5) >= abs(_observed_chance(pairs) - 0.5) - 1e-12)
    sampled = len(null) == PERMUTATIONS  # then the observed split counts as one more
    return float((as_extreme + sampled) / (len(null) + sampled))


def paired_deviations(gaps: Sequence[np.ndarray]) -> float:
    """Student's t test of each env's gaps, as a normal deviate, and over several envs Stouffer's sum of those."""
    deviates = []
    for gap in gaps:
        if len(gap) < 2 or not gap.any():
            deviates.append(0.0)
        else:
            t = abs(gap.mean()) * math.sqrt(len(gap)) / max(gap.std(ddof=1), 1e-9 * abs(gap.mean()))
            deviates.append(math.copysign(stats.norm.isf(max(stats.t.sf(t, len(gap) - 1), 1e-300)), gap.mean()))
    if len(gaps) == 1:
        return deviates[0]
    return float(np.clip(deviates, -_MOST_DEVIATIONS, _MOST_DEVIATIONS).sum() / math.sqrt(len(gaps)))


def verdict(
    pairs: Sequence[Pair], failures: Sequence[tuple[int, int]] = (), gaps: Sequence[np.ndarray] = ()
) -> tuple[str, float]:
    """Whether the arm is better or worse than the baseline, and the p-value behind that.

    :param failures: for each env, how many runs of the arm and of the baseline failed. A win has to hold with the
        winner's failed runs ranked last, or an arm could win by crashing on its bad seeds.
    :param gaps: for each env, the arm's score less the baseline's on each seed that both have. They played the same
        episodes there, so the luck of those cancels.
    """
    p, arm_leads = p_value(pairs), _observed_chance(pairs) > 0.5
    paired = paired_deviations(gaps) * (1 if arm_leads else -1) if gaps and _observed_chance(pairs) != 0.5 else 0.0
    if any(failed[0 if arm_leads else 1] for failed in failures):
        leader_first = [
            (np.r_[a, [-math.inf] * a_failed], b) if arm_leads else (np.r_[b, [-math.inf] * b_failed], a)
            for (a, b), (a_failed, b_failed) in zip(pairs, failures, strict=True)
        ]
        p = max(p, p_value(leader_first)) if _observed_chance(leader_first) > 0.5 else 1.0
        paired = 0.0
    p = min(p / _RANK_SHARE, 2 * float(stats.norm.sf(paired)) / (1 - _RANK_SHARE), 1.0)
    if min(len(scores) for pair in pairs for scores in pair) < MIN_SEEDS:
        return TOO_FEW, p
    return UNCLEAR if p > LEVEL else BETTER if arm_leads else WORSE, p


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjustment: each p-value, allowing for the whole family of tests."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1.0)


def normalised_score(agent: ArrayLike, baseline: ArrayLike, random: float) -> np.ndarray:
    """Equation 3.8 of Zhao's thesis: 0 is random play and 1 the baseline. NaN where those two are equal."""
    gap = np.abs(np.asarray(baseline) - random)
    return (np.asarray(agent) - random) / np.where(gap > 0, gap, math.nan)


def first_reached(curves: np.ndarray, target: ArrayLike, positions: np.ndarray) -> np.ndarray:
    """The position of the first point at or above ``target``, or infinity: (..., points) -> (...)."""
    goal = np.asarray(target)[..., None]
    reached = (curves >= goal) | np.isclose(curves, goal, rtol=1e-12, atol=0)
    return np.where(reached.any(axis=-1), positions[reached.argmax(axis=-1)], math.inf)

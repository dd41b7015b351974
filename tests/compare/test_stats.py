import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu, norm, ttest_1samp

from sb3_vr.compare import stats

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(sigma=1.5, size=n),
    "solved or not": lambda rng, n: np.where(rng.random(n) < 0.6, 500.0, rng.uniform(0, 200, n)),
}
scores = st.lists(st.integers(0, 6).map(float), min_size=1, max_size=6).map(np.array)


def pair(arm, baseline):
    return np.array(arm, float), np.array(baseline, float)


def test_iqm_drops_a_quarter_at_each_end():
    assert stats.iqm([-1000, 0, 1, 2, 3, 6, 7, 1000]) == 3
    assert stats.iqm([-1000, 1, 2, 6, 1000]) == 3
    assert stats.iqm([1, 2, 6]) == 3


@given(scores, scores)
def test_probability_of_improvement_counts_pairs_and_half_of_ties(arm, baseline):
    literal = np.mean([1.0 if a > b else 0.5 if a == b else 0.0 for a in arm for b in baseline])
    found = stats.probability_of_improvement([(arm, baseline)])
    assert found.value == pytest.approx(literal)
    assert found.low <= found.value <= found.high and found.low < found.high


def test_each_env_weighs_the_same_whatever_its_scale_or_seeds():
    pairs = [pair([2e6] * 9, [1e6] * 9), pair([0, 3], [1, 4])]
    assert stats.probability_of_improvement(pairs).value == (1 + 0.25) / 2


def test_p_value_is_exact():
    assert stats.p_value([pair([6, 7, 8, 9, 10], [1, 2, 3, 4, 5])]) == pytest.approx(2 / 252)
    assert stats.p_value([pair([5] * 5, [5] * 5)]) == 1
    arm, baseline = np.random.default_rng(0).normal(size=(2, 7))
    assert stats.p_value([(arm, baseline)]) == pytest.approx(mannwhitneyu(arm, baseline, method="exact").pvalue)


def test_sampled_p_values_are_near_the_exact_ones():
    arm, baseline = np.random.default_rng(1).normal([[0.5], [0]], size=(2, 20))
    assert stats.p_value([(arm, baseline)]) == pytest.approx(
        mannwhitneyu(arm, baseline, method="exact").pvalue, abs=0.01
    )
    # Two envs, each won outright with 1 chance in 6; the test has two sides.
    assert stats.p_value([pair([3, 4], [1, 2])] * 2) == pytest.approx(2 / 36, abs=0.005)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("seeds", "envs", "trials"), [(5, 1, 800), (5, 3, 400), (7, 1, 400)])
def test_equal_arms_are_seldom_called_different(shape, seeds, envs, trials):
    rng = np.random.default_rng(0)

    def judge():
        pairs = [tuple(10**env * SHAPES[shape](rng, seeds) for _ in "ab") for env in range(envs)]
        return stats.verdict(pairs, gaps=[arm - baseline for arm, baseline in pairs])[0]

    rate = np.mean([judge() != stats.UNCLEAR for _ in range(trials)])
    assert 0 < rate <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)


@pytest.mark.parametrize(("gap", "least", "most"), [(0, 0, 0.05), (3.6, 0.9, 1), (-3.6, 0.9, 1)])
def test_shared_luck_hides_no_gap_and_makes_none(gap, least, most):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        arm, baseline = rng.normal(0, 2.5, 5) + rng.normal([[gap], [0]], 0.4, (2, 5))
        found.append(stats.verdict([(arm, baseline)], gaps=[arm - baseline])[0])
    assert least <= 1 - found.count(stats.UNCLEAR) / 300 <= most
    assert not gap or (stats.WORSE if gap > 0 else stats.BETTER) not in found


def test_the_paired_test_is_students():
    gaps = np.array([1.0, 2.5, 0.5, -0.5, 3])
    assert 2 * norm.sf(stats.paired_deviations([gaps])) == pytest.approx(ttest_1samp(gaps, 0).pvalue)
    assert stats.paired_deviations([np.ones(5), np.zeros(5), -np.ones(5), np.ones(5)]) == 3 / 2


@given(*[st.lists(st.integers(0, 2).map(float), min_size=5, max_size=5).map(np.array)] * 2)
def test_the_interval_agrees_with_the_verdict_under_ties(arm, baseline):
    differs = stats.verdict([(arm, baseline)], gaps=[arm - baseline])[0] != stats.UNCLEAR
    found = stats.probability_of_improvement([(arm, baseline)], differs)
    assert (found.low <= 0.5 <= found.high) != differs and found.low <= found.value <= found.high


def test_five_two_peaked_scores_hold_their_iqm_nine_times_in_ten():
    rng = np.random.default_rng(0)
    truth, samples = (
        stats.iqm(SHAPES["solved or not"](rng, 10**5)),
        [SHAPES["solved or not"](rng, 5) for _ in range(999)],
    )
    found = [stats.iqm_estimate(sample, np.empty(0)) for sample in samples]
    assert np.mean([each.low <= truth <= each.high for each in found]) > 0.89


def test_a_real_gap_is_usually_found_and_never_reversed():
    rng = np.random.default_rng(0)
    verdicts = [stats.verdict([(rng.normal(2.5, size=5), rng.normal(size=5))])[0] for _ in range(200)]
    assert verdicts.count(stats.BETTER) > 150 and stats.WORSE not in verdicts


@pytest.mark.parametrize("seeds", [1, 2, 3, 4])
def test_no_win_from_too_few_seeds(seeds):
    huge_gap = pair(1000 + np.arange(seeds), np.arange(50))
    assert stats.verdict([huge_gap] * 4)[0] == stats.TOO_FEW


def test_no_win_by_failing_on_the_bad_seeds():
    ahead, behind = pair([6, 7, 8, 9, 10], [1, 2, 3, 4, 5]), pair([1, 2, 3, 4, 5], [6, 7, 8, 9, 10])
    assert stats.verdict([ahead], [(0, 3)])[0] == stats.BETTER
    assert stats.verdict([ahead], [(3, 0)])[0] == stats.UNCLEAR
    assert stats.verdict([ahead], [(60, 0)])[0] == stats.UNCLEAR
    assert stats.verdict([behind], [(3, 0)])[0] == stats.WORSE
    assert stats.verdict([behind], [(0, 3)])[0] == stats.UNCLEAR


@pytest.mark.parametrize("seeds", [5, 10, 20])
def test_intervals_hold_the_truth_about_95_times_in_100(seeds):
    rng, true_chance, hits = np.random.default_rng(0), norm.cdf(1 / math.sqrt(2)), []
    for _ in range(400):
        arm, baseline = rng.normal(1, size=seeds), rng.normal(size=seeds)
        low, high = stats.interval(stats.resampled_iqm(arm, rng), seeds)
        chance = stats.probability_of_improvement([(arm, baseline)])
        hits.append([low <= 1 <= high, chance.low <= true_chance <= chance.high])
    assert np.mean(hits, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


def test_one_seed_has_no_interval():
    assert np.isnan(stats.interval(np.ones(10), seeds=1)).all()


def test_holm():
    assert stats.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_normalised_score():
    assert stats.normalised_score(-100, baseline=-200, random=-400) == 1.5
    assert stats.normalised_score(5, baseline=-10, random=0) == 0.5  # the gap counts without its sign
    assert np.isnan(stats.normalised_score(5, baseline=1, random=1))


def test_first_reached():
    curves = np.array([[0, 5, 2, 9], [0, 1, 2, 3]])
    assert stats.first_reached(curves, 5, np.array([0, 10, 20, 30])).tolist() == [10, math.inf]

import numpy as np
import pytest

from sb3_vr.restarts.visitation import LARGEST_LINEAGE, LIGHTEST_WEIGHT, RefitSchedule, Visit, VisitPool, thinned_weight


def at(state):
    return Visit(np.array([float(state)]), state)


def distribution(pool, size):
    visits, weights = pool.measure()
    return np.bincount([visit.state for visit in visits], weights, size)


def two_step_pool():
    pool = VisitPool(1000)
    pool.add(at(0), 1.0)
    pool.add(at(1), 0.5)
    return pool


def test_true_starts_alone_give_the_discounted_head():
    assert distribution(two_step_pool(), 3) == pytest.approx([2 / 3, 1 / 3, 0])


def test_the_absorbing_chain():
    pool = two_step_pool()
    pool.add_ending(at(2), 0.5**2)
    assert distribution(pool, 3) == pytest.approx([1 / 2, 1 / 4, 1 / 4])


def test_the_chain_that_ends():
    pool = two_step_pool()
    for start in [0, 0, 0, 0, 1, 1, 2]:  # d itself: only episodes from 0 reach the limit
        pool.add_ending(at(2) if start == 0 else None, 0.5**2)
    assert distribution(pool, 3) == pytest.approx([4 / 7, 2 / 7, 1 / 7])


@pytest.mark.parametrize("seed", range(5))
def test_the_visitation_measure_is_the_fixed_point_on_a_random_chain(seed):
    rng, size, gamma, limit = np.random.default_rng(seed), 6, 0.9, 3
    moves = rng.dirichlet(np.ones(size + 1), size)[:, :size]  # the rest of each row terminates
    first = rng.dirichlet(np.ones(size))
    exact = first @ np.linalg.inv(np.eye(size) - gamma * moves)
    exact /= exact.sum()

    pool = VisitPool(1000)
    for time in range(limit):
        for state, chance in enumerate(first @ np.linalg.matrix_power(moves, time)):
            pool.add(at(state), gamma**time * chance)
    for state, chance in enumerate(exact @ np.linalg.matrix_power(moves, limit)):
        pool.add_ending(at(state), gamma**limit * chance * size)  # each row stands for 1/size of the episodes
    assert distribution(pool, size) == pytest.approx(exact)


def test_one_episodes_descendants_cannot_take_over():
    pool = two_step_pool()
    for lineage in [0] * 49 + [1]:
        pool.add_ending(at(2 + lineage)._replace(lineage=lineage), 0.9)
    rest = 1 - LARGEST_LINEAGE - 0.018
    assert distribution(pool, 4) == pytest.approx([rest * 2 / 3, rest / 3, LARGEST_LINEAGE, 0.018])


def test_pooling_weighs_workers_by_what_they_saw():
    pool, other = two_step_pool(), VisitPool(10)
    other.add(at(2), 0.5)
    pool.extend(other)
    assert distribution(pool, 3) == pytest.approx([1 / 2, 1 / 4, 1 / 4])


def test_the_pool_forgets_the_oldest():
    pool = VisitPool(3)
    for state in range(100):
        pool.add(at(state))
        pool.add_ending(at(state), 0.1)
    assert [visit.state for visit in pool.measure()[0]] == [97, 98, 99, *range(84, 100)]


def test_thinning_keeps_the_mean_weight():
    rng = np.random.default_rng(0)
    weights = [thinned_weight(0.03, rng) for _ in range(20_000)]
    assert set(weights) == {0.0, LIGHTEST_WEIGHT}
    assert np.mean(weights) == pytest.approx(0.03, rel=0.05)
    assert thinned_weight(0.5, rng) == 0.5


def test_gaps_between_fits_grow_to_their_limit():
    schedule, fits = RefitSchedule(100), []
    for steps in range(400):
        if schedule.is_due(steps):
            schedule.fitted(steps)
            fits.append(steps)
    assert fits == [1, 4, 16, 64, 164, 264, 364]

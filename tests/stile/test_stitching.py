from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_vr.common.trajectory import Trajectory
from sb3_vr.stile import stitching
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.stitcher import Stitcher, gain
from sb3_vr.stile.thresholds import MAX_GAIN, MAX_JUMP_SHARE


def brute_force(i, t, rewards, terminal, successors, horizon):
    if terminal[i] or t == horizon - 1:
        return rewards[i]
    onward = [brute_force(j, t + 1, rewards, terminal, successors, horizon) for j in successors[i] if j < len(rewards)]
    return rewards[i] + max(onward, default=-np.inf)


def random_graph(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 9)
    successors = np.where(rng.random((count, 3)) < 0.5, rng.integers(count, size=(count, 3)), count)
    return rng.integers(-5, 6, count).astype(float), rng.random(count) < 0.25, successors


def episode(states, rewards, terminated=True):
    states = np.array(states, np.float32).reshape(len(states), -1)
    return Trajectory(states, states[:-1, :1].copy(), np.array(rewards, np.float32), terminated=terminated)


def stitch(pool, horizon=10, stitcher=None, **settings):
    settings = ImitationSettings(**{"epsilon_unused": 0, "epsilon_used": 0, "n_elites": 2} | settings)
    stitcher = stitcher or Stitcher(settings, np.random.default_rng(0))
    return stitcher.stitch(pool, lambda states: states, horizon, max(pool, key=lambda t: t.total), 0.0, False)


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_dynamic_programme_equals_brute_force(seed, horizon):
    graph = random_graph(seed)
    table = stitching.best_returns(*graph, horizon)
    expected = [[brute_force(i, t, *graph, horizon) for i in range(len(graph[0]))] for t in range(horizon)]
    assert table.values[:, table.column[:-1]].tolist() == expected


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([0.0, 0.7]))
def test_paths_are_valid_and_greedy_ones_are_best(seed, horizon, epsilon):
    rewards, terminal, successors = graph = random_graph(seed)
    table, starts = stitching.best_returns(*graph, horizon), np.arange(len(rewards))
    paths = stitching.synthesize(table, terminal, successors, starts, 4, (epsilon, epsilon), np.random.default_rng(0))
    best = max(brute_force(i, 0, *graph, horizon) for i in starts)
    assert len(paths) == (4 if best > -np.inf else 0)
    for path in paths:
        assert all(j in successors[i] and not terminal[i] for i, j in pairwise(path))
        assert terminal[path[-1]] or len(path) == horizon
    assert epsilon or not paths or rewards[paths[0]].sum() == best


@pytest.mark.parametrize(("epsilons", "share"), [((0, 0), 0), ((1, 0), 0.5), ((0, 1), 0.75)])
def test_the_two_exploration_rates(epsilons, share):
    # 0 leads to 1, which best loops; 2 is a way out. From 0 the best is unused, and in the loop it is used.
    rewards, terminal = np.array([0.0, 1, 0]), np.array([False, False, True])
    successors = np.array([[1, 2], [1, 2], [3, 3]])
    table = stitching.best_returns(rewards, terminal, successors, 4)
    paths = stitching.synthesize(table, terminal, successors, np.array([0]), 2000, epsilons, np.random.default_rng(0))
    assert np.mean([path[-1] == 2 for path in paths]) == pytest.approx(share, abs=0.04)


def test_distance_tests_by_hand():
    differences = np.array([[3.0, 4.0, 0.0, 0.0]])
    assert (stitching.distance(differences, "l2"), stitching.distance(differences, "linf")) == (5, 8)


@pytest.mark.parametrize("metric", stitching.METRICS)
@pytest.mark.parametrize("size", [2, 12])
def test_successors_begin_near_the_next_state(metric, size):
    rng = np.random.default_rng(0)
    states, next_states = rng.normal(size=(2, 30, size)).astype(np.float32)
    distances = stitching.distance(next_states[:, None] - states[None], metric)
    threshold = float(np.quantile(distances, 0.1))
    successors = stitching.find_successors(states, next_states, np.full(30, 30), threshold, metric, 30)
    assert [set(row) - {30} for row in successors] == [set(np.flatnonzero(row <= threshold)) for row in distances]


def test_two_poor_episodes_join_into_the_best():
    good_start, good_end = episode([0, 1, 5, 6], [2, 2, -3]), episode([10, 11, 5.05, 12], [-1, -1, 4])
    [path] = stitch([good_start, good_end], threshold=0.1)[:1]
    assert path.states[:, 0].tolist() == pytest.approx([0, 1, 5.05, 12])
    assert path.total == 8 and path.stitched and path.terminated
    assert stitch([good_start, good_end], threshold=0.01) == []


def test_a_time_limit_is_no_terminal():
    onward = episode([9, 2, 3], [-9, 5])
    assert stitch([episode([0, 1, 2], [1, 1], terminated=False), onward], threshold=0.1)[0].total == 7
    assert 7 not in [path.total for path in stitch([episode([0, 1, 2], [1, 1]), onward], threshold=0.1)]


def test_the_threshold_steers_towards_modest_gains():
    rng = np.random.default_rng(0)
    pool = [episode(rng.normal(size=(31, 3)).cumsum(0), 1 + rng.normal(size=30)) for _ in range(20)]
    best = max(pool, key=lambda t: t.total)
    for first_ratio in (0.05, 3.0):
        stitcher = Stitcher(ImitationSettings(), rng)
        stitcher.ratio = first_ratio
        kept = [path for _ in range(20) for path in stitch(pool, 30, stitcher)]
        assert 0 < stitcher.metrics["jump_share"] < 2 * MAX_JUMP_SHARE
        assert 0.02 < max(gain(path, best, 0.0, False) for path in kept) <= MAX_GAIN


def test_recurring_states_must_match_exactly():
    stitcher = Stitcher(ImitationSettings(), np.random.default_rng(0))
    stitch([episode([0, 1, 2], [0, 1])] * 3, stitcher=stitcher)
    assert stitcher.metrics["threshold"] == 0

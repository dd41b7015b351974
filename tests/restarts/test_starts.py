import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sb3_vr.restarts import starts as starts_module
from sb3_vr.restarts.mixture import RIDGE, fit_mixture
from sb3_vr.restarts.starts import Starts, compact_features, fit_starts, resample
from sb3_vr.restarts.starts_format import dump_starts, load_starts
from sb3_vr.restarts.visitation import Visit, VisitPool


def pool_of(rows, weights=None):
    pool = VisitPool(10_000)
    for index, row in enumerate(rows):
        pool.add(Visit(np.array(row, dtype=float), index), 1.0 if weights is None else weights[index])
    return pool


def test_one_gaussian_by_hand():
    mixture = fit_mixture(np.array([[0.0, 8.0], [4.0, 0.0]]), np.array([3, 1]), 1, np.random.default_rng(0))
    np.testing.assert_allclose(mixture.means, [[1, 6]])
    np.testing.assert_allclose(mixture.covariances, [[[3 + 4 * RIDGE, -6], [-6, 12 + 16 * RIDGE]]])


def test_draws_follow_weighted_clusters_in_their_own_units():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(1000, 2)) + np.repeat([[0, 0], [20, 20]], 500, axis=0)) * [1e-4, 1e4]
    mixture = fit_mixture(rows, np.repeat([3, 1], 500), 2, rng)
    draws = np.array([mixture.sample(rng) for _ in range(4000)]) / [1e-4, 1e4]
    far = draws[:, 0] > 10
    assert far.mean() == pytest.approx(0.25, abs=0.03)
    assert draws[far].mean(axis=0) == pytest.approx([20, 20], abs=0.2)
    assert draws[~far].std(axis=0) == pytest.approx([1, 1], abs=0.1)


def test_constant_columns_stay_exact_and_duplicates_stay_together():
    rng = np.random.default_rng(0)
    column = rng.normal(size=300)
    mixture = fit_mixture(np.column_stack([column, np.full(300, 0.1), column]), np.ones(300, int), 4, rng)
    draws = np.array([mixture.sample(rng) for _ in range(200)])
    assert (draws[:, 1] == 0.1).all()
    assert np.abs(draws[:, 0] - draws[:, 2]).max() < 0.01 < draws[:, 0].std()


@pytest.mark.filterwarnings("error")
@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=8), elements=st.floats() | st.sampled_from([0, 1])))
def test_any_data_gives_a_usable_visit_or_nothing(rows):
    starts, rng = fit_starts(pool_of(rows), 4, seed=0), np.random.default_rng(0)
    usable = (np.abs(rows) < 1e100).all(axis=1)
    assert (starts is None) == (not usable.any())
    if starts is not None:
        assert np.isfinite(starts.mixture.sample(rng)).all()
        assert usable[starts.draw(rng).state] and usable[starts.draw_evenly(rng).state]


def test_a_failed_fit_leaves_stored_states(monkeypatch, caplog):
    monkeypatch.setattr(starts_module, "fit_mixture", lambda *_: np.linalg.cholesky(-np.eye(2)))
    starts = fit_starts(pool_of([[0], [1]]), 4, seed=0)
    assert starts.mixture is None and len(starts.visits) == 2
    assert "could not be fitted" in caplog.text


@given(arrays(float, st.integers(1, 30), elements=st.floats(0.01, 1)))
def test_resampling_is_within_one_row_of_exact(weights):
    counts = resample(weights, 500, np.random.default_rng(0))
    assert counts.sum() == 500
    assert np.abs(counts - 500 * weights / weights.sum()).max() <= 1


def test_nearest_equals_a_literal_search_in_standard_units():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 3)) * [1e-3, 1, 1e3] + 50
    starts = Starts([Visit(row, index) for index, row in enumerate(rows)], np.ones(100), None)
    for point in rng.normal(size=(50, 3)) * [1e-3, 1, 1e3] + 50:
        assert starts.nearest(point, rng).state == np.linalg.norm((rows - point) / rows.std(axis=0), axis=1).argmin()


def test_states_that_look_alike_share_draws_by_weight():
    starts, rng = fit_starts(pool_of([[1], [1]], [3, 1]), 4, seed=0), np.random.default_rng(0)
    assert np.mean([starts.draw(rng).state for _ in range(2000)]) == pytest.approx(0.25, abs=0.03)


def test_images_shrink_and_roughly_keep_their_distances():
    one, other = np.random.default_rng(0).random((2, 40, 40, 3))
    gap = compact_features(one) - compact_features(other)
    assert gap.shape == (32,)
    assert np.linalg.norm(gap) == pytest.approx(np.linalg.norm(one - other), rel=0.4)


def one_state(state):
    return Starts([Visit(np.zeros(2), state, {"state": {"inc": 2**127}})], np.ones(1), None)


def test_saved_states_keep_their_values_and_types():
    state = {3: (np.eye(2, dtype=np.float32), np.int64(4), np.array(5), [True, None, 1.5, "a"], b"\0", {1}), "x": {}}
    (visit,) = load_starts(dump_starts(one_state(state), "task"), "task").visits
    assert repr(visit.state) == repr(state)
    assert visit.origin == {"state": {"inc": 2**127}}


@pytest.mark.parametrize(
    "state",
    [
        [{"a": np.ones(2), "b": {}}, {"a": np.zeros(2), "b": {"c": 1}}],
        [np.ones(2), np.ones(3), np.ones(2, dtype=int)],
        [np.array(1), np.array(2)],
        [{"a": 1}, {"b": 1}],
        [{}, {}],
    ],
)
def test_lists_of_like_and_unlike_things_come_back_the_same(state):
    assert repr(load_starts(dump_starts(one_state(state), "task"), "task").visits[0].state) == repr(state)


def test_loaded_starts_draw_as_the_saved_ones_do():
    saved = fit_starts(pool_of(np.random.default_rng(0).normal(size=(200, 3))), 4, seed=0)
    loaded = load_starts(dump_starts(saved, "task"), "task")
    first, second = np.random.default_rng(1), np.random.default_rng(1)
    assert [saved.draw(first).state for _ in range(50)] == [loaded.draw(second).state for _ in range(50)]


def test_format_1_stays_readable():
    text = (
        '{"dict":[["version",1],["task","task"],["mixture",null],["weights",{"array":["<i8",[1],"AgAAAAAAAAA="]}],'
        '["features",{"array":["<f8",[1,1],"AAAAAAAA8D8="]}],["states",[{"tuple":[7]}]],["origins",[null]],'
        '["origin_numbers",{"array":["<i8",[1],"AAAAAAAAAAA="]}]]}'
    )
    starts = load_starts(text, "task")
    assert (starts.features.tolist(), starts.weights.tolist(), starts.visits[0].state) == ([[1.0]], [2], (7,))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: text.replace('"states"', '"other"'), "damaged"),
        (lambda text: text.replace('"version",1', '"version",2'), "upgrade"),
        (lambda text: text.replace('"task"]', '"other"]'), "belong to other"),
    ],
)
def test_unusable_text_says_why(spoil, message):
    with pytest.raises(ValueError, match=message):
        load_starts(spoil(dump_starts(one_state(1), "task")), "task")


def test_objects_are_not_pickled():
    with pytest.raises(TypeError, match="cannot be saved without pickling"):
        dump_starts(one_state(object()), "task")

import numpy as np
import pytest

from sb3_vr.common.ridge import _PENALTIES, ridge


def test_it_finds_an_exact_law():
    terms = np.random.default_rng(0).normal(size=(20, 3))
    weights, error = ridge(terms, terms @ [1, -2, 0])
    assert weights == pytest.approx([1, -2, 0], abs=1e-4) and error < 1e-8


@pytest.mark.parametrize("size", [3, 12, 30])
def test_it_equals_a_refit_without_each_row(size):
    rng = np.random.default_rng(size)
    terms = rng.normal(size=(12, size))
    targets = terms[:, 0] + 0.5 * rng.normal(size=12)

    def fit(rows, penalty):
        return np.linalg.solve(terms[rows].T @ terms[rows] + penalty * np.eye(size), terms[rows].T @ targets[rows])

    def error(penalty):
        return np.mean([(terms[row] @ fit(np.arange(12) != row, penalty) - targets[row]) ** 2 for row in range(12)])

    best = min(_PENALTIES * np.square(terms).sum() / 12, key=error)
    weights, least = ridge(terms, targets)
    assert least == pytest.approx(error(best), rel=1e-5) and weights == pytest.approx(fit(slice(None), best), abs=1e-6)

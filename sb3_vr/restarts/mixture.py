"""A Gaussian mixture in the features' own units, fitted by scikit-learn."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np

EM_ITERATIONS = 20  # a fit serves a few thousand steps, and need not have converged
RIDGE = 1e-6  # on standardised columns; keeps duplicate columns and lone points from being singular


class Mixture(NamedTuple):
    """K Gaussians over D features, in the features' own units."""

    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, D)
    factors: np.ndarray  # (K, D, D): a covariance is its factor times the factor's transpose

    @property
    def covariances(self) -> np.ndarray:
        return self.factors @ self.factors.transpose(0, 2, 1)

    def log_density(self, points: np.ndarray, blur: float) -> np.ndarray:
        """At (N, D) points, up to a constant, with ``blur`` added to each variance."""
        factors = np.linalg.cholesky(self.covariances + blur * np.eye(self.means.shape[1]))
        whitened = (points - self.means[:, None]) @ np.linalg.inv(factors).transpose(0, 2, 1)
        heights = np.log(self.weights) - np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.logaddexp.reduce(heights[:, None] - np.square(whitened).sum(axis=2) / 2)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """One draw, (D,)."""
        component = weighted_index(self.weights, rng)
        return self.means[component] + self.factors[component] @ rng.standard_normal(self.means.shape[1])


def weighted_index(weights: np.ndarray, rng: np.random.Generator) -> int:
    """An index, drawn in proportion to ``weights``."""
    edges = np.cumsum(weights)
    return int(np.searchsorted(edges, rng.random() * edges[-1]))


def column_scales(rows: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 0 where it varies by no more than rounding."""
    spread, rounding = rows.std(axis=0), 1e-12 * np.maximum(1.0, np.abs(rows[0]))
    return np.where(spread > rounding, spread, 0.0)


@cache
def _scikit_learn() -> tuple[Any, Any, Any]:
    """Imported on first use, which takes a second. The controller is made last, to find the BLAS that this loads."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import ThreadpoolController

    return GaussianMixture, ConvergenceWarning, ThreadpoolController()


def _fit_standardised(rows: np.ndarray, counts: np.ndarray, n_components: int, rng: np.random.Generator) -> Mixture:
    if not rows.shape[1]:
        return Mixture(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0, 0)))
    gaussian_mixture, not_converged, thread_pools = _scikit_learn()
    model = gaussian_mixture(
        min(n_components, len(np.unique(rows @ rng.standard_normal(rows.shape[1:])))),
        reg_covar=RIDGE,
        max_iter=EM_ITERATIONS,
        init_params="k-means++",
        random_state=int(rng.integers(2**32)),
    )
    # On arrays this small, threads that wait for a busy core cost far more than they save.
    with thread_pools.limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", not_converged)
        model.fit(np.repeat(rows, counts, axis=0))
        return Mixture(model.weights_, model.means_, np.linalg.cholesky(model.covariances_))


def fit_mixture(rows: np.ndarray, counts: np.ndarray, n_components: int, rng: np.random.Generator) -> Mixture:
    """Fit to finite ``rows``, (N, D), each taken as often as ``counts``, (N,), says. A failure is a ValueError.

    Constant columns stay exactly constant, and few distinct rows get few components. Every fit starts cold, since a
    warm start loses components when the policy moves.
    """
    scales = column_scales(rows)
    varying = np.flatnonzero(scales)
    centre = np.where(scales > 0, rows.mean(axis=0), rows[0])
    standard = _fit_standardised((rows - centre)[:, varying] / scales[varying], counts, n_components, rng)
    means = np.tile(centre, (len(standard.weights), 1))
    means[:, varying] += standard.means * scales[varying]
    factors = np.zeros((len(means), len(centre), len(centre)))
    factors[:, varying[:, None], varying] = scales[varying, None] * standard.factors
    return Mixture(standard.weights, means, factors)

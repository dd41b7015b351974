"""A Gaussian mixture that is fitted by scikit-learn, and kept and sampled as plain arrays."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np

EM_ITERATIONS = 20


class Mixture(NamedTuple):
    """K Gaussians over D features, in the features' own units."""

    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, D)
    factors: np.ndarray  # (K, D, D): a covariance is its factor times the factor's transpose

    @property
    def covariances(self) -> np.ndarray:
        return self.factors @ self.factors.transpose(0, 2, 1)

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
    spread = rows.std(axis=0)
    return np.where(spread > 1e-12 * np.maximum(1.0, np.abs(rows[0])), spread, 0.0)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def fit_mixture(rows: np.ndarray, n_components: int, seed: int) -> Mixture:
    """Fit to finite ``rows``, (N, D). Constant columns stay exactly constant, and few rows get few components."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    scales = column_scales(rows)
    varying = np.flatnonzero(scales)
    centre = np.where(scales > 0, rows.mean(axis=0), rows[0])
    if varying.size == 0:
        return Mixture(np.ones(1), centre[None], np.zeros((1, len(centre), len(centre))))

    standard = (rows - centre)[:, varying] / scales[varying]
    distinct = len(np.unique(standard @ np.sqrt(np.arange(2, varying.size + 2))))
    # Always a cold start: a warm one loses components when the policy moves.
    model = GaussianMixture(
        min(n_components, distinct), max_iter=EM_ITERATIONS, init_params="k-means++", random_state=seed
    )
    # On arrays this small, threads that wait for a busy core cost far more than they save.
    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(standard)

    means = np.tile(centre, (model.n_components, 1))
    means[:, varying] += model.means_ * scales[varying]
    factors = np.zeros((model.n_components, len(centre), len(centre)))
    factors[:, varying[:, None], varying] = scales[varying, None] * np.linalg.cholesky(model.covariances_)
    return Mixture(model.weights_, means, factors)

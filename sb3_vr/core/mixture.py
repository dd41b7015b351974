"""A Gaussian mixture, fitted to weighted points by expectation-maximisation.

scikit-learn's takes no weights, and importing it costs every worker half of what restarts may add to a short run.
The tests hold this one to its results.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

EM_ITERATIONS, TOLERANCE = 20, 1e-3
RIDGE = 1e-6  # on standardised columns; keeps duplicate columns and lone points from being singular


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


def _seed_components(columns: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Give each point of ``columns``, (D, N), to the nearest of up to ``count`` k-means++ centres: (K, N), one-hot."""
    distances: list[np.ndarray] = []
    chances = weights
    while len(distances) < count and chances.any():  # none is left once every distinct point is a centre
        centre = columns[:, weighted_index(chances, rng), None]
        distances.append(np.square(columns - centre).sum(axis=0))
        chances = weights * np.min(distances, axis=0)
    return np.argmin(distances, axis=0) == np.arange(len(distances))[:, None]


def em_step(columns: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> tuple[Mixture, np.ndarray, float]:
    """Maximise and then expect, on points (D, N) whose ``weights``, (N,), sum to 1.

    :param shares: (K, N), each component's responsibility for each point
    :return: the mixture, its responsibilities, and its mean log-likelihood up to a constant
    """
    masses = shares * weights
    masses = masses[masses.sum(axis=1) > 1e-12]
    totals = masses.sum(axis=1)
    means = masses @ columns.T / totals[:, None]
    factors, log_densities = [], []
    for mass, total, mean in zip(masses, totals, means, strict=True):
        centred = columns - mean[:, None]
        factor = np.linalg.cholesky((centred * mass) @ centred.T / total + RIDGE * np.eye(len(mean)))
        white = np.linalg.inv(factor) @ centred
        factors.append(factor)
        log_densities.append(np.log(total) - np.log(factor.diagonal()).sum() - np.einsum("dn,dn->n", white, white) / 2)
    peaks = np.max(log_densities, axis=0)
    densities = np.exp(np.maximum(log_densities - peaks, -100.0))  # denormal numbers are slow
    sums = densities.sum(axis=0)
    return Mixture(totals, means, np.array(factors)), densities / sums, float(weights @ (peaks + np.log(sums)))


def fit_mixture(rows: np.ndarray, weights: np.ndarray, n_components: int, rng: np.random.Generator) -> Mixture:
    """Fit to finite ``rows``, (N, D), with positive ``weights``, (N,).

    Constant columns stay exactly constant, and few distinct rows get few components. Every fit starts cold, since a
    warm start loses components when the policy moves.
    """
    scales = column_scales(rows)
    varying = np.flatnonzero(scales)
    centre = np.where(scales > 0, rows.mean(axis=0), rows[0])
    columns = np.ascontiguousarray(((rows - centre)[:, varying] / scales[varying]).T)
    weights = weights / weights.sum()

    # On arrays this small, threads that wait for a busy core cost far more than they save.
    with _thread_pools().limit(limits=1, user_api="blas"):
        shares, previous = _seed_components(columns, weights, n_components, rng), -np.inf
        for _ in range(EM_ITERATIONS):
            standard, shares, likelihood = em_step(columns, weights, shares)
            if likelihood - previous < TOLERANCE:
                break
            previous = likelihood

    means = np.tile(centre, (len(standard.weights), 1))
    means[:, varying] += standard.means * scales[varying]
    factors = np.zeros((len(means), len(centre), len(centre)))
    factors[:, varying[:, None], varying] = scales[varying, None] * standard.factors
    return Mixture(standard.weights, means, factors)

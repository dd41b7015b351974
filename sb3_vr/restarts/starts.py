"""Start distributions: a weighted sample of visited states, and the mixture that is fitted to it."""

import logging
from functools import cache
from itertools import pairwise

import numpy as np

from sb3_vr.restarts.mixture import Mixture, column_scales, fit_mixture, weighted_index
from sb3_vr.restarts.visitation import Visit, VisitPool

logger = logging.getLogger("sb3_vr")

FIT_ROWS = 2_000
MIXTURE_ROWS = 500  # of those; a few Gaussians need no more, and the fit is the largest cost of restarts
MAX_FEATURES, SKETCH_SIZE = 64, 32
LARGEST_FEATURE = 1e100  # its square is still finite


@cache
def _sketch_plan(size: int) -> tuple[np.ndarray, np.ndarray]:
    # RandomState's stream is frozen, so stored features keep their meaning in every NumPy.
    rng = np.random.RandomState(0)
    return rng.permutation(size) % SKETCH_SIZE, rng.choice([-1.0, 1.0], size)


def compact_features(values: np.ndarray) -> np.ndarray:
    """``values`` as flat floats. Long ones, such as images, shrink to a count sketch, which roughly keeps distances."""
    flat = np.asarray(values, dtype=np.float64)
    if flat.ndim != 1:
        flat = flat.ravel()
    if flat.size <= MAX_FEATURES:
        return flat
    buckets, signs = _sketch_plan(flat.size)
    return np.bincount(buckets, flat * signs, SKETCH_SIZE)


def resample(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """How often each row comes up in a systematic sample: ``size`` times its share, rounded up or down."""
    edges = np.cumsum(weights)
    points = (rng.random() + np.arange(size)) / size * edges[-1]
    return np.bincount(np.searchsorted(edges, points), minlength=len(weights))


def goal_columns(features: np.ndarray, lineages: list[int | None]) -> np.ndarray:
    """Which columns never change within an episode, as goals and drawn masses do not. Rows are in order of time."""
    same_episode = np.array([one is not None and one == other for one, other in pairwise(lineages)], dtype=bool)
    changes = np.abs(np.diff(features, axis=0)[same_episode])
    return (changes <= 1e-9 * features.std(axis=0)).all(axis=0) & same_episode.any()


class Starts:
    """States to start from.

    :param visits: visited states, with finite features
    :param weights: their relative probabilities
    :param mixture: the mixture fitted to them, if any
    """

    def __init__(self, visits: list[Visit], weights: np.ndarray, mixture: Mixture | None) -> None:
        self.visits, self.weights, self.mixture = visits, weights, mixture
        self.features = np.array([visit.features for visit in visits])
        # Gaussians and snapping both favour the middle, so goals go along with a visit instead of being drawn.
        self.goal_columns = goal_columns(self.features, [visit.lineage for visit in visits])
        scales = column_scales(self.features) * ~self.goal_columns
        self._centre = self.features.mean(axis=0)
        self._per_unit = np.divide(1.0, scales, out=np.zeros_like(scales), where=scales > 0)
        self._standard = (self.features - self._centre) * self._per_unit
        self._half_norms = np.square(self._standard).sum(axis=1) / 2
        self._range = self.features.min(axis=0), self.features.max(axis=0)

    def nearest(self, point: np.ndarray, rng: np.random.Generator) -> Visit:
        """The visit nearest to ``point`` in standardised features. Visits that look alike share the draw by weight."""
        # einsum stays on one thread, where a matrix product would wake the BLAS pool.
        gaps = self._half_norms - np.einsum("nd,d->n", self._standard, (point - self._centre) * self._per_unit)
        ties = np.flatnonzero(gaps <= gaps.min() + 1e-12)
        return self.visits[ties[weighted_index(self.weights[ties], rng)]]

    def draw(self, rng: np.random.Generator) -> Visit:
        """The visit nearest to a draw from the mixture; with no mixture, a visit by its weight."""
        if self.mixture is None:
            return self.visits[weighted_index(self.weights, rng)]
        return self.nearest(self.mixture.sample(rng), rng)

    def draw_evenly(self, rng: np.random.Generator) -> Visit:
        """The visit nearest to a uniform draw from the box that holds all the visits."""
        return self.nearest(rng.uniform(*self._range), rng)


def fit_starts(pool: VisitPool, n_components: int | None, seed: int) -> Starts | None:
    """Sample ``pool`` by weight and, given ``n_components``, fit a mixture. None if it holds no finite state."""
    visits, weights = pool.measure()
    if not visits:
        return None
    features = np.array([visit.features for visit in visits])
    weights = weights * (np.abs(features) < LARGEST_FEATURE).all(axis=1)
    usable = np.flatnonzero(weights)
    if usable.size == 0:
        return None
    # A sample of fixed size bounds the cost of fitting, of snapping and of checkpoints, whatever the pool holds.
    rng = np.random.default_rng(seed)
    counts = resample(weights[usable], FIT_ROWS, rng)
    chosen, counts = usable[counts > 0], counts[counts > 0]
    mixture = None
    if n_components is not None:
        try:
            fewer = resample(counts, max(MIXTURE_ROWS, 10 * n_components), rng)
            mixture = fit_mixture(features[chosen][fewer > 0], fewer[fewer > 0], n_components, rng)
        except ValueError as error:
            logger.warning("The mixture could not be fitted, so restarts use stored states until it can: %s", error)
    return Starts([visits[row] for row in chosen], counts, mixture)

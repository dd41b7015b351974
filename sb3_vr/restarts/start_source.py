"""Where one environment's restarts come from: its pool of visits, the fit to them, and the draws."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sb3_vr.restarts.starts import Starts, compact_features, fit_starts
from sb3_vr.restarts.state_access.base import Box, StateAccess
from sb3_vr.restarts.visitation import RefitSchedule, Visit, VisitPool

# Draws outside the valid states before a vector is given up on.
ATTEMPTS = 100
# Starts that are offered for one reset: a newly drawn goal can make one terminal.
OFFERS = 5


@dataclass
class RestartStats:
    """Totals since the wrapper was built."""

    steps: int = 0
    restarted_steps: int = 0
    episodes: int = 0
    restarts: int = 0
    fallbacks: int = 0  # restarts that were due, but became true starts for want of a valid state
    fits: int = 0
    fit_seconds: float = 0.0
    replayed_steps: int = 0  # taken by the simulator to get back to a state


class Fitter:
    """A pool, and the starts that were last fitted to it.

    :param n_components: None where the distribution needs no mixture
    """

    def __init__(self, pool_size: int, n_components: int | None, refit_every: int) -> None:
        self.pool = VisitPool(pool_size)
        self.n_components = n_components
        self.schedule = RefitSchedule(refit_every)
        self.starts: Starts | None = None
        self.has_tried = False

    def fit(self, steps: int, stats: RestartStats) -> None:
        """Fit now. A pool with nothing usable leaves the last starts in place."""
        began = time.perf_counter()
        # Seeded by the step count, so that when a fit happens has no effect on the draws that follow.
        self.starts = fit_starts(self.pool, self.n_components, seed=steps) or self.starts
        self.has_tried = True
        self.schedule.fitted(steps)
        stats.fits += 1
        stats.fit_seconds += time.perf_counter() - began


class StartSource:
    """Draws valid starts for one environment.

    :param box: the bounds of uniform draws; None to use the range of the visited states
    :param snap: move every draw to the nearest visited state
    """

    def __init__(self, access: StateAccess, fitter: Fitter, uniform: bool, box: Box | None, snap: bool) -> None:
        self.access, self.fitter, self.uniform, self.box, self.snap = access, fitter, uniform, box, snap
        #: Whether a wrapper may end episodes by rules that the access does not know.
        self.unknown_rules = False
        #: The features of the latest starts, for plots.
        self.drawn: deque[np.ndarray] = deque(maxlen=500)

    @property
    def needs_visits(self) -> bool:
        return not self.uniform or self.box is None or self.snap

    def offers(self, rng: np.random.Generator) -> Iterator[Visit]:
        """A few draws, each made only if the last one was turned down."""
        for _ in range(OFFERS):
            start = self._draw_uniform(rng) if self.uniform else self._draw_fitted(rng)
            if start is None:
                return
            self.drawn.append(start.features)
            yield start
            self.drawn.pop()

    def _draw_uniform(self, rng: np.random.Generator) -> Visit | None:
        starts = self.fitter.starts
        if self.box is None:
            return starts.draw_evenly(rng) if starts else None
        if self.snap:
            return starts.nearest(compact_features(rng.uniform(*self.box)), rng) if starts else None
        return next(filter(None, (self._if_valid(rng.uniform(*self.box)) for _ in range(ATTEMPTS))), None)

    def _draw_fitted(self, rng: np.random.Generator) -> Visit | None:
        starts = self.fitter.starts
        if starts is None:
            return None
        if starts.mixture is not None and self.access.continuous and not (self.snap or self.unknown_rules):
            for _ in range(ATTEMPTS):
                vector = self.access.folded(starts.mixture.sample(rng))
                nearest = starts.nearest(vector, rng)
                if start := self._if_valid(np.where(starts.goal_columns, nearest.features, vector)):
                    return start._replace(lineage=nearest.lineage)
        return starts.draw(rng)

    def _if_valid(self, vector: np.ndarray) -> Visit | None:
        state = self.access.from_vector(vector)
        return None if state is None else Visit(compact_features(vector), state)

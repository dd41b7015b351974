"""The discounted visitation measure d ∝ p₀(I - γP)⁻¹, estimated from episodes that stop at a time limit T.

Splitting the sum over time at T gives d = (1 - q)·A + q·B, where

- A is the states of true-start episodes before T, weighted by γᵗ;
- B is where episodes that started from d stand at T;
- q is γᵀ times the share of those episodes that reach T.

Fitting starts to the right-hand side, with restarted episodes standing in for those from d, has d as its fixed point.
"""

from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

# Lighter states are kept by lot at this weight, so that the tail of a long episode does not crowd the pool.
LIGHTEST_WEIGHT = 0.125
# Early restarts all descend from the first few episodes, and with q near 1 so would most later ones, goals and all.
# What one episode's descendants hold beyond this share of the measure goes back to A.
LARGEST_LINEAGE = 0.04


class Visit(NamedTuple):
    """One state that an episode can start from."""

    features: np.ndarray  # what distributions are fitted to
    state: Any  # what is written back into the environment
    origin: dict | None = None  # the environment's generator before the reset that drew this episode's goal
    lineage: int | None = None  # names the true-start episode that this one descends from
    seen: Any = None  # on some visits, the observation, against which a restart is checked


def thinned_weight(weight: float, rng: np.random.Generator) -> float:
    """A weight with the same mean that is either 0 or at least ``LIGHTEST_WEIGHT``."""
    if weight >= LIGHTEST_WEIGHT:
        return weight
    return LIGHTEST_WEIGHT if rng.random() * LIGHTEST_WEIGHT < weight else 0.0


class VisitPool:
    """The most recent visits, in a fixed amount of memory.

    :param size: how many states of A are kept
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.visits: deque[tuple[float, Visit]] = deque(maxlen=size)
        self.endings: deque[tuple[float, Visit | None]] = deque(maxlen=max(16, size // 16))

    def __len__(self) -> int:
        return len(self.visits)

    def add(self, visit: Visit, weight: float = 1.0) -> None:
        """Add a non-terminal state to A."""
        self.visits.append((weight, visit))

    def add_ending(self, last: Visit | None, discount: float) -> None:
        """Count a restarted episode: ``last`` is its state at T, or None if it ended sooner; ``discount`` is γᵀ."""
        self.endings.append((0.0 if last is None else discount, last))

    def extend(self, other: VisitPool) -> None:
        """Take in everything that ``other`` holds."""
        self.visits.extend(other.visits)
        self.endings.extend(other.endings)

    def _tail(self) -> tuple[list[Visit], np.ndarray]:
        """The states of B, and their probabilities under q·B."""
        tail = [(last, weight / len(self.endings)) for weight, last in self.endings if last and weight > 1e-12]
        held: dict[int | None, float] = defaultdict(float)
        for last, weight in tail:
            held[last.lineage] += weight
        kept = {lineage: 1.0 if lineage is None else min(1.0, LARGEST_LINEAGE / held[lineage]) for lineage in held}
        return [last for last, _ in tail], np.array([weight * kept[last.lineage] for last, weight in tail])

    def measure(self) -> tuple[list[Visit], np.ndarray]:
        """The visits, and their probabilities under (1 - q)·A + q·B."""
        if not self.visits:
            return [], np.zeros(0)
        head = np.array([weight for weight, _ in self.visits])
        last_states, tail = self._tail()
        visits = [visit for _, visit in self.visits] + last_states
        return visits, np.concatenate([max(1 - tail.sum(), 0.0) * head / head.sum(), tail])


class RefitSchedule:
    """Fit as soon as there is anything to fit, then at gaps that grow to ``every`` steps."""

    def __init__(self, every: int) -> None:
        self.every = every
        self._next = 1

    def is_due(self, steps: int) -> bool:
        return steps >= self._next

    def fitted(self, steps: int) -> None:
        self._next = steps + min(self.every, 3 * steps)

    def resumed(self, steps: int) -> None:
        """Wait for a whole gap: saved starts are better than a fit to the first few episodes."""
        self._next = steps + self.every

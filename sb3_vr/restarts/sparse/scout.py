"""The explorer's end inside one env: it reports each step, and knows how the next episode is to start."""

from typing import Any

import numpy as np

from sb3_vr.restarts.shim import RestartShim
from sb3_vr.restarts.sparse.cells import as_state
from sb3_vr.restarts.sparse.explorer import MIXTURE, MOST_ROWS, TRUE, Explorer, Order
from sb3_vr.restarts.sparse.link import INFO_KEY, Feed, Step, sketch_of

# Where a copy of the state is dear and not all are needed, one step in this many is copied.
_THINNING = 4


class Scout:
    """It has an explorer of its own, which a learner's stands in for while it sends orders."""

    def __init__(self, shim: RestartShim, explorer: Explorer) -> None:
        self._shim, self.explorer, self._feed = shim, explorer, Feed(explorer)
        self.order = Order()
        self._next_order: Order | None = None
        self._sketch: dict[str, np.ndarray] | None = None
        self._copied: dict[bytes, int] = {}

    @property
    def is_needed(self) -> bool:
        return self._next_order is not None or not self.explorer.guided

    def take_order(self, order: Order) -> None:
        self._next_order = order

    def end_orders(self, guided: bool, sketch: dict[str, np.ndarray] | None) -> None:
        self._next_order, self._sketch = None, sketch
        self.explorer.guided |= guided

    def sketch(self) -> dict[str, np.ndarray] | None:
        return self._sketch or sketch_of(self.explorer)

    def choose(self, rng: np.random.Generator, terminated: bool) -> Order:
        """Close the last episode, and say how the next should start."""
        self._feed.end(terminated)
        if self._next_order is not None:
            return self._next_order
        return Order(MIXTURE) if self.explorer.guided else self.explorer.next_order(rng)

    def begin(self, order: Order, restarted: bool) -> None:
        self.order = order if restarted else Order(TRUE, order.sparse, needs_every_state=order.needs_every_state)
        if not restarted or len(self._copied) > MOST_ROWS:
            self._copied.clear()

    def look(self, time: int) -> Step | None:
        """At the state that is about to be left."""
        order, shim = self.order, self._shim
        depth, visit = order.depth + time, None
        if not shim.access.is_dear:
            visit = shim.capture()
        if (features := shim.features()) is None:
            return None
        state = as_state(features)
        if visit is None and (order.needs_every_state or time % _THINNING == 0):
            name = state.tobytes()
            if depth < self._copied.get(name, np.inf):
                visit, self._copied[name] = shim.capture(), depth
        return Step(state, shim.access.context(), visit, order.kind, order.world, depth)

    def report(self, step: Step, action: Any, reward: float, info: dict[str, Any]) -> None:
        if self._next_order is None:
            self._feed.add(step, np.array(action), reward)
        else:
            info[INFO_KEY] = step

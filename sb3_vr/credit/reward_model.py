"""Pay a late reward in advance, and settle where the payment comes.

Each step gets its own reward and an advance. The step with the payment gives back the advances since the last one, so
every episode's total stands, whatever the model. Held-out error chooses who sets the advance: the exact fit, the
network, or no one, where the payment's own step explains it as well.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice

import numpy as np

from sb3_vr.common.arrays import grouped, ungrouped
from sb3_vr.common.moments import Moments
from sb3_vr.common.trajectory import Trajectory
from sb3_vr.credit.exact import CLEARLY_LESS, ExactFit
from sb3_vr.credit.network import RewardNetwork
from sb3_vr.credit.payments import Payments
from sb3_vr.credit.spans import Span, SpanStore, stacked, step_rows

# The exact fit takes this many of the latest spans, and is made anew when this share of them is new.
_FEWEST_SPANS, _MOST_SPANS, _NEW_SHARE = 4, 512, 0.03
# The network rests while the exact fit leaves under this share of what the spans' lengths and starts do not explain.
_SUFFICES = 0.03
# It also rests below this share of the payments' variance, or of their square if they are all alike.
_NEGLIGIBLE, _ROUNDING = 1e-3, 1e-8
# The network is judged on this many payments, each predicted before it was trained on.
_FEWEST_TRIALS, _MOST_TRIALS = 8, 64
_EVEN_SPANS = 10


class Ledger:
    """The advances that each open episode has had since its last payment."""

    def __init__(self) -> None:
        self.owed: dict[Hashable, float] = {}

    def pay(self, key: Hashable, rewards: Iterable[float], advances: Iterable[float], closes: Iterable[bool]) -> list:
        owed, paid = self.owed.pop(key, 0.0), []
        for reward, advance, settles in zip(rewards, advances, closes, strict=True):
            paid.append(reward - owed if settles else reward + advance)
            owed = 0.0 if settles else owed + advance
        if owed:
            self.owed[key] = owed
        return paid


class RewardModel:
    """:param even: advance the same at each step, as a control"""

    def __init__(self, state_size: int, action_size: int, rng: np.random.Generator, even: bool = False) -> None:
        self.sizes, self.even = (state_size, action_size), even
        self.rows = Moments(state_size + action_size)
        self.payments, self.store = Payments(), SpanStore()
        self.payer: ExactFit | RewardNetwork | _EvenShares | None = None
        self.error_share = 1.0
        self.rng = rng
        self._exact: ExactFit | None = None
        self._network: RewardNetwork | None = None
        self._trials: deque[np.ndarray] = deque(
            maxlen=_MOST_TRIALS
        )  # squared misses of the simpler fit and the network
        self._unfitted = self._untrained = 0  # spans, and steps
        self._variance = self._power = 1.0

    @property
    def active(self) -> bool:
        return self.payer is not None

    @property
    def is_late(self) -> bool:
        """Whether there are payments to fit."""
        return self._exact is not None

    def figures(self) -> dict[str, float]:
        """For the log."""
        if self._exact is None:
            return {}
        kind = 2 if isinstance(self.payer, RewardNetwork) else int(self.active)
        return {"model": kind, "error": self.error_share}

    def advances(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        return np.zeros(len(states)) if self.payer is None else self.payer.advances(states, actions, next_states)

    def closes(self, steps: Trajectory) -> np.ndarray:
        closes = self.payments.stand_out(steps.rewards)
        closes[-1] |= steps.ended
        return closes

    def paid(self, chunks: Sequence[tuple[Hashable, Trajectory]], ledger: Ledger) -> np.ndarray:
        """The rewards of these chunks of episodes, laid end to end."""
        columns = zip(*((each.states[:-1], each.actions, each.states[1:]) for _, each in chunks), strict=True)
        advances, paid = iter(self.advances(*map(np.concatenate, columns)).tolist()), []
        for key, chunk in chunks:
            if chunk.first:
                ledger.owed.pop(key, None)
            paid += ledger.pay(key, chunk.rewards.tolist(), islice(advances, len(chunk)), self.closes(chunk).tolist())
        return np.array(paid, np.float32)

    def learn(self, chunks: Sequence[tuple[Hashable, Trajectory]]) -> None:
        """Take in chunks of episodes, each with a key that joins it to its episode's other chunks."""
        self.payments.observe(np.concatenate([chunk.rewards for _, chunk in chunks]))
        rows = [step_rows(chunk.states[:-1], chunk.actions, chunk.states[1:]) for _, chunk in chunks]
        self.rows.update(np.concatenate(rows))
        new: list[Span] = []
        for (key, chunk), own_rows in zip(chunks, rows, strict=True):
            new += self.store.cut(key, chunk, own_rows, self.closes(chunk), self.payments.usual)
        self._untrained += sum(map(len, rows))
        if not new:
            return
        self._try_on(new[-_MOST_TRIALS:])
        self.payments.note_late(np.array([span.payment for span in new]))
        self.store.keep(new, all_that_fit=self.payments.come_late)
        self._unfitted += len(new)
        if self._unfitted >= _NEW_SHARE * min(len(self.store.spans), _MOST_SPANS):
            self._fit()
        if self._network_is_needed():
            self._network = self._network or RewardNetwork(self.rows, self.rng)
            self._network.train([span for span in self.store.spans if len(span.rows)], self._untrained)
        else:
            self._trials.clear()
        self._untrained = 0
        self.choose()

    def _fit(self) -> None:
        self._unfitted, spans = 0, list(self.store.spans)[-_MOST_SPANS:]
        payments = np.array([span.payment for span in spans])
        if len(spans) < _FEWEST_SPANS or not self.payments.come_late:
            self._exact = None
            return
        table = stacked(spans)
        self._exact = ExactFit(table, self.rows)
        self._power = float(np.mean(payments**2 / table.length))
        self._variance = float(np.mean((payments - payments.mean()) ** 2 / table.length))

    def _network_is_needed(self) -> bool:
        exact = self._exact
        if exact is None or self.even:
            return False
        return exact.error > _SUFFICES * exact.error_unseen + _NEGLIGIBLE * self._variance + _ROUNDING * self._power

    def _try_on(self, spans: list[Span]) -> None:
        if self._exact and self._network and self._network_is_needed():
            table = stacked(spans)
            guesses = self._exact.payments(table), self._network.payments(spans)
            self._trials.extend(np.transpose((np.array(guesses) - table.payment) ** 2 / table.length))

    def choose(self) -> None:
        """Settle who sets the advances."""
        exact, self.payer = self._exact, None
        if exact is None:
            return
        error = exact.error
        if self.even:
            self.payer = _EvenShares(stacked(list(self.store.spans)[-_EVEN_SPANS:]))
        elif (
            len(self._trials) >= _FEWEST_TRIALS
            and (misses := np.mean(self._trials, axis=0))[1] < CLEARLY_LESS * misses[0]
        ):
            self.payer, error = self._network, misses[1]
        elif exact.pays:
            self.payer = exact
        self.error_share = float(error / max(self._variance, 1e-12))

    def forget_open(self, keep: Iterable[Hashable] = ()) -> None:
        """Drop the episodes that would go on with a gap."""
        self.store.open = {key: self.store.open[key] for key in keep if key in self.store.open}

    def state(self) -> dict[str, np.ndarray]:
        """As plain arrays. Spans still open are left out."""
        network = self._network.model.state() | {"units": self._network.units.copy()} if self._network else {}
        own = {"rows": self.rows.table.copy(), "payments": self.payments.table.copy(), "trials": np.array(self._trials)}
        return own | ungrouped({"spans": self.store.state(), "network": network})

    def load(self, state: dict[str, np.ndarray]) -> None:
        self.rows.table, self.payments.table = state["rows"].copy(), state["payments"].copy()
        self._trials = deque(state["trials"].copy(), _MOST_TRIALS)
        self.store, self._network = SpanStore(), None
        self.store.load(grouped(state, "spans"))
        if network := grouped(state, "network"):
            self._network = RewardNetwork(self.rows, self.rng)
            self._network.units = network.pop("units").copy()
            self._network.model.load(network)
        self._fit()
        self.choose()


class _EvenShares:
    def __init__(self, spans: Span) -> None:
        self._wage = spans.payment.sum() / spans.length.sum()

    def advances(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        return np.full(len(states), self._wage)

"""Algorithm 4.3 but for the policy's update: from a rollout to its imitation advantages.

The discriminator ``D`` is the probability that a state and action come from the priority buffer (label 1) and not
from the rollout (label 0).
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sb3_vr.common.arrays import grouped, ungrouped
from sb3_vr.common.moments import Moments
from sb3_vr.common.trajectory import Trajectory, require_finite
from sb3_vr.credit.reward_model import Ledger, RewardModel
from sb3_vr.fast.small_model import SmallModel
from sb3_vr.stile import ppo, thresholds, trajectories
from sb3_vr.stile.episodes import EpisodeAssembler
from sb3_vr.stile.luck import Agreement, StartValue
from sb3_vr.stile.migration import STATE_VERSION, current_state
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.stitcher import Stitcher
from sb3_vr.stile.trajectories import PriorityBuffer, TransitionStore


class Feedback(NamedTuple):
    """For the chunks' steps, laid end to end."""

    advantages: np.ndarray  # of the imitation reward
    nu: float
    rewards: np.ndarray | None  # the true ones, with late payments paid in advance


def imitation_reward(logits: np.ndarray, survival: float) -> np.ndarray:
    """``-log(1 - D)``, which is positive and so pays for staying alive, weighted against the negative ``log D``."""
    return survival * np.logaddexp(0, logits) - (1 - survival) * np.logaddexp(0, -logits)


def _last_steps(chunks: Sequence[Trajectory]) -> np.ndarray:
    ends = np.cumsum([len(chunk) for chunk in chunks])
    return np.isin(np.arange(1, ends[-1] + 1), ends)


class SelfImitation:
    """STILE's imitation side, as every host sets it up.

    :param n_envs: how many envs will feed it; 0 where a model is loaded only to act
    """

    def __init__(
        self,
        settings: ImitationSettings,
        state_size: int,
        action_size: int,
        seed: int | None,
        n_envs: int = 1,
    ) -> None:
        self._n_envs, self._sizes = n_envs, (state_size, action_size)
        self._rng = np.random.default_rng(None if seed is None else [seed, 4])
        self.states = Moments(state_size)
        self.assembler = EpisodeAssembler(settings.horizon)
        self.store = TransitionStore(settings.store_size)
        self.best_real, self.elites = PriorityBuffer(1), PriorityBuffer(1)
        self.stitcher: Stitcher | None = None
        self.credit = RewardModel(state_size, action_size, np.random.default_rng(None if seed is None else [seed, 6]))
        self.start_value, self._ledger = StartValue(), Ledger()
        self.discriminator = SmallModel(state_size + action_size, settings.discriminator_lr, self._rng)
        self.critic = SmallModel(state_size, thresholds.CRITIC_LR, self._rng)
        self.metrics: dict[str, float] = {}
        self.credited_returns = Moments(1)
        self._recent: deque[tuple[float, float]] = deque(maxlen=thresholds.RECENT_EPISODES)  # length and return
        self._length_correlation = 0.0
        self._agreement = Agreement()
        self._time_limit = 0
        self._steps_since_synthesis = 0
        self._apply(settings)

    def configure(self, settings: ImitationSettings) -> None:
        """Go on under these settings, with all that has been learned."""
        if settings != self.settings:
            self._apply(settings)

    def _apply(self, settings: ImitationSettings) -> None:
        stitches = bool(settings.stitching)
        if self._n_envs:
            settings.require_memory(sum(self._sizes), self._n_envs, stitches)
        self.settings = settings
        if settings.horizon != self.assembler.horizon:
            self.assembler = EpisodeAssembler(settings.horizon)  # open episodes were cut another way
        if not settings.pays_in_advance:
            self.credit.forget_open()
        self.credit.even, self.store.capacity = settings.credit == "even", settings.store_size
        self.credit.choose()
        self.discriminator.set_step_size(settings.discriminator_lr)
        self.stitcher = (self.stitcher or Stitcher(settings, self._rng)) if stitches else None
        if self.stitcher is not None:
            self.stitcher.settings = settings
        share = thresholds.MAX_STITCHED_SHARE if settings.threshold is None else 1
        self.elites.max_stitched = math.ceil(settings.n_elites * share) * stitches
        self.best_real.capacity, self.elites.capacity = max(settings.store_best, 1), settings.n_elites
        self._rank([])

    def forget_open(self, keep: Iterable[Hashable] = ()) -> None:
        """Drop the open episodes but for ``keep``, since they would go on with a gap."""
        self.assembler.open = {key: self.assembler.open[key] for key in keep if key in self.assembler.open}
        self._ledger.owed = {key: self._ledger.owed[key] for key in keep if key in self._ledger.owed}
        self.credit.forget_open(keep)

    def learn(self, chunks: Sequence[tuple[Hashable, Trajectory]], gamma: float, gae_lambda: float) -> Feedback:
        """Take in one rollout, as chunks of episodes, each with a key that joins it to its episode's other chunks."""
        began = time.perf_counter()
        steps = [chunk for _, chunk in chunks]
        states = np.concatenate([chunk.states for chunk in steps])
        rewards = np.concatenate([chunk.rewards for chunk in steps])
        require_finite(steps)
        self.states.update(states)
        last = _last_steps(steps)
        ranked = self._record(chunks)
        credited = self._credit(chunks, gamma * ~last) if self.settings.pays_in_advance else None
        nu, advantages = 0.0, np.zeros(len(rewards), np.float32)
        if self.settings.nu != 0 and self.best_real.trajectories:
            self._steps_since_synthesis += len(rewards)
            if self.stitcher is not None and self._steps_since_synthesis >= self.settings.synthesis_interval:
                self._synthesize(self.stitcher)
            models = self._worth_imitating()
            if models:
                nu = self._earned_nu(ranked) if self.settings.nu is None else self.settings.nu
                imitated = self._train_discriminator(models, steps, whole=nu > 0)
                if nu:
                    imitated *= thresholds.REWARD_SCALE * max(1 - gamma, 1 / self.settings.horizon)
                    advantages = self._advantages(
                        imitated, steps, self.states.standardise(states), last, gamma, gae_lambda
                    )
        self._summarise(time.perf_counter() - began)
        return Feedback(advantages, nu, credited)

    def _credit(self, chunks: Sequence[tuple[Hashable, Trajectory]], discounts: np.ndarray) -> np.ndarray | None:
        """None until the reward model has first paid in advance."""
        self.credit.learn(chunks)
        self.metrics |= {f"credit_{name}": value for name, value in self.credit.figures().items()}
        if not (self.credit.active or self.credited_returns.count):
            return None
        credited = self.credit.paid(chunks, self._ledger)
        self.credited_returns.update(ppo.discounted_sums(credited, discounts)[:, None])
        return credited

    def _earned_nu(self, episodes: list[Trajectory]) -> float:
        """``episodes`` have just ended, so the discriminator has not been told which of them are elites."""
        if episodes:
            rewards, lengths = (
                self._rewards(self.discriminator(self._pairs(episodes))),
                np.array(list(map(len, episodes))),
            )
            self._agreement.add(np.add.reduceat(rewards, lengths.cumsum() - lengths), self.start_value.merits(episodes))
        self.metrics["agreement"] = self._agreement.correlation
        nu = thresholds.MOST_NU * max(self._agreement.correlation, 0.0) ** 2
        return nu if nu >= thresholds.LEAST_NU else 0.0

    def _rewards(self, logits: np.ndarray) -> np.ndarray:
        kind = self.settings.imitation_reward
        survival = {"survival": 1.0, "haste": 0.0}.get(kind, (1 + self._length_correlation) / 2)
        return imitation_reward(np.zeros_like(logits) if kind == "constant" else logits, survival)

    def _record(self, chunks: Sequence[tuple[Hashable, Trajectory]]) -> list[Trajectory]:
        """Store and rank what has finished, and return what was ranked."""
        ranked: list[Trajectory] = []
        for key, chunk in chunks:
            episode = self.assembler.add(key, chunk)
            for stretch in episode.stored:
                self.store.add(stretch)
            ranked += episode.ranked
            if episode.whole and chunk.truncated and not chunk.terminated:
                self._time_limit = max(self._time_limit, episode.length)
        self._recent.extend((len(trajectory), trajectory.total) for trajectory in ranked)
        if ranked and np.ptp(self._recent, axis=0).all():
            correlation = float(np.corrcoef(np.array(self._recent).T)[0, 1])
            # A clumsy walker also scores best by ending early, but its ending is a fall and not a goal.
            self._length_correlation = abs(correlation) if self._ending_is_punished() else correlation
        self.start_value.add(ranked)
        self._rank(ranked[::-1])
        return ranked

    def _rank(self, episodes: list[Trajectory]) -> None:
        self.best_real.offer(episodes, self._prefer_short)
        self.elites.offer(episodes, self._prefer_short, self.start_value.merits)

    def _ending_is_punished(self) -> bool:
        """Whether terminal steps pay clearly less than others, in a task that pays as it goes."""
        stored = self.store.trajectories
        endings = [t.rewards[-1] for t in stored if t.terminated]
        if not (endings and any(t.rewards[:-1].any() for t in stored)):
            return False
        rewards = np.concatenate([t.rewards for t in stored])
        return bool(np.mean(endings) < rewards.mean() - rewards.std() * thresholds.PUNISHED_BY)

    @property
    def _prefer_short(self) -> bool:
        return self._length_correlation < 0

    def recent_returns(self) -> list[float]:
        return [total for _, total in self._recent]

    def _typical_return(self) -> float:
        return float(np.mean(self.recent_returns()))

    def _worth_imitating(self) -> list[Trajectory]:
        """With ``nu`` left to itself, only elites that beat the usual episode: before a first success, none does."""
        if self.settings.nu is not None:
            return self.elites.trajectories
        typical = self._typical_return()
        ahead = self.start_value.merits(self.elites.trajectories) > typical + thresholds.BEATS_USUAL_BY * abs(typical)
        return list(itertools.compress(self.elites.trajectories, ahead))

    def _synthesize(self, stitcher: Stitcher) -> None:
        began = time.perf_counter()
        self._steps_since_synthesis = 0
        kept = self.best_real.trajectories
        pool = list({id(t): t for t in [*kept[: self.settings.store_best], *self.store.trajectories]}.values())
        best = kept[0]
        if self.settings.pays_in_advance and self.credit.active:
            pool = list(map(self._with_shares, pool))
            best = pool[0] if self.settings.store_best else best
        horizon = min(self.settings.horizon, self._time_limit or self.settings.horizon)
        if self.settings.threshold is None:
            # Any loop would let a path outlast every real episode by far, where staying alive pays.
            horizon = min(horizon, int(max(map(len, pool)) * (1 + thresholds.TARGET_GAIN)) + 1)
        typical = self._typical_return()
        paths = stitcher.stitch(pool, self.states.standardise, horizon, best, typical, self._prefer_short)
        self.elites.offer(paths, self._prefer_short, self.start_value.merits)
        self.metrics |= stitcher.metrics | {"synthesis_seconds": time.perf_counter() - began}

    def _with_shares(self, steps: Trajectory) -> Trajectory:
        """A stretch from within an episode does not know what it owes, so its first payment is left out."""
        rewards, closes = self.credit.paid([(0, steps)], Ledger()), np.flatnonzero(self.credit.closes(steps))
        if not steps.first and len(closes):
            rewards[closes[0]] = self.credit.payments.usual
        return replace(steps, rewards=rewards)

    def _train_discriminator(self, models: list[Trajectory], steps: list[Trajectory], whole: bool) -> np.ndarray:
        """Returns the imitation rewards. While they are not used, it keeps up on a sample of the steps."""
        pairs = self._pairs(steps, slice(None) if whole else slice(None, None, thresholds.RESTING_STRIDE))
        count = len(pairs)
        model_pairs = self._pairs(models, self._rng.integers(sum(map(len, models)), size=count))
        rows, labels = np.concatenate([pairs, model_pairs]), np.arange(2 * count) >= count
        self.discriminator.fit(rows, labels, self._batches(2 * count, 1), logistic=True)
        logits = self.discriminator(rows)
        self.metrics["discriminator_accuracy"] = float(np.mean((logits > 0) == labels))

        rewards = self._rewards(logits[:count])
        self.metrics["imitation_reward"] = float(rewards.mean())
        return rewards

    def _pairs(self, steps: list[Trajectory], rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The discriminator's inputs, for those of the steps."""
        states = self.states.standardise(np.concatenate([t.states[:-1] for t in steps])[rows])
        return np.hstack([states, np.concatenate([t.actions for t in steps])[rows]], dtype=np.float32)

    def follow(self, steps: list[Trajectory], progress: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
        """The advantages of a given imitation reward: each step's progress along a known path."""
        states = np.concatenate([chunk.states for chunk in steps])
        self.states.update(states)
        return self._advantages(progress, steps, self.states.standardise(states), _last_steps(steps), gamma, gae_lambda)

    def _advantages(
        self,
        rewards: np.ndarray,
        steps: list[Trajectory],
        states: np.ndarray,
        last: np.ndarray,
        gamma: float,
        gae_lambda: float,
    ) -> np.ndarray:
        """Of an imitation reward, on which the critic then trains."""
        count = len(last)
        own = np.arange(count) + np.cumsum(last) - last
        values = self.critic(states)
        next_values = values[own + 1]
        next_values[last] *= [not chunk.terminated for chunk in steps]
        advantages = ppo.advantages(rewards, values[own], next_values, last, gamma, gae_lambda)
        self.critic.fit(
            states[own], advantages + values[own], self._batches(count, thresholds.CRITIC_EPOCHS), logistic=False
        )
        return advantages

    def _batches(self, count: int, epochs: int) -> list[np.ndarray]:
        parts = max(count // thresholds.BATCH_SIZE, 1)
        return [batch for _ in range(epochs) for batch in np.array_split(self._rng.permutation(count), parts)]

    def _summarise(self, seconds: float) -> None:
        self.metrics["seconds"] = seconds
        if self.elites.trajectories:
            self.metrics |= {
                "real_return": self.best_real.trajectories[0].total,
                "elite_return": float(np.mean([t.total for t in self.elites.trajectories])),
                "elite_stitched_share": float(np.mean([t.stitched for t in self.elites.trajectories])),
            }

    def state(self) -> dict[str, np.ndarray]:
        """All that has been learned and kept, as plain arrays. Episodes still open are left out."""
        groups = {
            "discriminator": self.discriminator.state(),
            "critic": self.critic.state(),
            "elites": trajectories.pack(self.elites.trajectories),
            "best_real": trajectories.pack(self.best_real.trajectories),
            "store": trajectories.pack(list(self.store.trajectories)),
            "credit": self.credit.state(),
        }
        return ungrouped(groups) | {
            "version": np.array(STATE_VERSION),
            "states": self.states.table.copy(),
            "credited_returns": self.credited_returns.table.copy(),
            "recent_starts": np.array(self.start_value.recent),
            "recent": np.array(self._recent),
            "length_correlation": np.array(self._length_correlation),
            "agreement": self._agreement.products.copy(),
            "time_limit": np.array(self._time_limit),
            "threshold_ratio": np.array(self.stitcher.ratio if self.stitcher else np.nan),
        }

    def load(self, state: dict[str, np.ndarray]) -> None:
        """Take over what :meth:`state` gave, under this object's own settings."""
        state = current_state(state, self._sizes[0])
        group = partial(grouped, state)
        self.discriminator.load(group("discriminator"))
        self.critic.load(group("critic"))
        self.states.table = state["states"].copy()
        self.credited_returns.table = state["credited_returns"].copy()
        self.credit.load(group("credit"))
        self.start_value.recent = deque(state["recent_starts"].copy(), thresholds.RECENT_STARTS)
        self.start_value.fit()
        self._recent = deque(map(tuple, state["recent"]), thresholds.RECENT_EPISODES)
        self._length_correlation = float(state["length_correlation"])
        self._agreement.products = state["agreement"].copy()
        self._time_limit = int(state["time_limit"])
        if self.stitcher is not None and np.isfinite(state["threshold_ratio"]):
            self.stitcher.ratio = float(state["threshold_ratio"])
        for name, buffer in (("elites", self.elites), ("best_real", self.best_real)):
            saved = trajectories.unpack(group(name))
            buffer.trajectories = [t for t in saved if self.settings.stitching is not False or not t.stitched][
                : buffer.capacity
            ]
        self.store = TransitionStore(self.settings.store_size)
        for trajectory in trajectories.unpack(group("store")):
            self.store.add(trajectory)

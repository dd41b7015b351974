"""Algorithm 4.3 but for the policy's update: from a rollout to its imitation advantages.

The discriminator ``D`` is the probability that a state and action come from the priority buffer (label 1) and not
from the rollout (label 0).
"""

import math
import time
import warnings
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sb3_vr.common.moments import Moments
from sb3_vr.common.trajectory import Trajectory
from sb3_vr.credit.reward_model import ReturnCredit
from sb3_vr.fast.small_model import SmallModel
from sb3_vr.stile import ppo, thresholds, trajectories
from sb3_vr.stile.episodes import EpisodeAssembler
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.stitcher import Stitcher
from sb3_vr.stile.trajectories import PriorityBuffer, TransitionStore

STATE_VERSION = 1


class Feedback(NamedTuple):
    """For the chunks' steps, laid end to end."""

    advantages: np.ndarray  # of the imitation reward
    nu: float
    rewards: np.ndarray | None  # scaled stand-ins for a true reward that was paid only at the end


def imitation_reward(logits: np.ndarray, survival: float) -> np.ndarray:
    """``-log(1 - D)``, which is positive and so pays for staying alive, weighted against the negative ``log D``."""
    return survival * np.logaddexp(0, logits) - (1 - survival) * np.logaddexp(0, -logits)


def _last_steps(chunks: Sequence[Trajectory]) -> np.ndarray:
    ends = np.cumsum([len(chunk) for chunk in chunks])
    return np.isin(np.arange(1, ends[-1] + 1), ends)


class SelfImitation:
    """STILE's imitation side, as every host sets it up.

    :param has_image: whether the observations hold images
    :param n_envs: how many envs will feed it; 0 where a model is loaded only to act
    """

    def __init__(
        self,
        settings: ImitationSettings,
        state_size: int,
        action_size: int,
        seed: int | None,
        has_image: bool = False,
        n_envs: int = 1,
    ) -> None:
        if n_envs and settings.stitching is None and has_image and settings.nu != 0:
            warnings.warn(
                "The observations hold images, so STILE imitates real trajectories alone. Give stitching=True to "
                "stitch on coarse copies of them, or stitching=False to keep this without the notice.",
                stacklevel=5,
            )
        self._has_image, self._n_envs, self._row_size = has_image, n_envs, state_size + action_size
        self._rng = np.random.default_rng(None if seed is None else [seed, 4])
        self.states = Moments(state_size)
        self.assembler = EpisodeAssembler(settings.horizon)
        self.store = TransitionStore(settings.store_size)
        self.best_real, self.elites = PriorityBuffer(1), PriorityBuffer(1)
        self.stitcher: Stitcher | None = None
        self.credit = ReturnCredit("none", state_size, action_size)
        self.discriminator = SmallModel(state_size + action_size, settings.discriminator_lr, self._rng)
        self.critic = SmallModel(state_size, thresholds.CRITIC_LR, self._rng)
        self.metrics: dict[str, float] = {}
        self._credited_returns = Moments(1)
        self._recent: deque[tuple[float, float]] = deque(maxlen=thresholds.RECENT_EPISODES)  # length and return
        self._length_correlation = 0.0
        self._rewarded_share = 0.0
        self._time_limit = 0
        self._steps_since_synthesis = 0
        self._apply(settings)

    def configure(self, settings: ImitationSettings) -> None:
        """Go on under these settings, with all that has been learned."""
        if settings != self.settings:
            self._apply(settings)

    def _apply(self, settings: ImitationSettings) -> None:
        stitches = not self._has_image if settings.stitching is None else settings.stitching
        if self._n_envs:
            settings.require_memory(self._row_size, self._n_envs, stitches)
        self.settings = settings
        mode = ("none" if settings.nu == 0 else "model") if settings.credit == "auto" else settings.credit
        if (mode, settings.horizon) != (self.credit.mode, self.assembler.horizon):
            self.assembler = EpisodeAssembler(settings.horizon)  # open episodes were summed and cut another way
        self.credit.mode, self.store.capacity = mode, settings.store_size
        self.credit.fit()
        self.discriminator.set_step_size(settings.discriminator_lr)
        self.stitcher = (self.stitcher or Stitcher(settings, self._rng)) if stitches else None
        if self.stitcher is not None:
            self.stitcher.settings = settings
        share = thresholds.MAX_STITCHED_SHARE if settings.threshold is None else 1
        self.elites.max_stitched = math.ceil(settings.n_elites * share) * stitches
        self.best_real.capacity, self.elites.capacity = max(settings.store_best, 1), settings.n_elites
        for buffer in (self.best_real, self.elites):
            buffer.offer([], self._prefer_short)

    def learn(self, chunks: Sequence[tuple[Hashable, Trajectory]], gamma: float, gae_lambda: float) -> Feedback:
        """Take in one rollout, as chunks of episodes, each with a key that joins it to its episode's other chunks."""
        began = time.perf_counter()
        steps = [chunk for _, chunk in chunks]
        states = np.concatenate([chunk.states for chunk in steps])
        rewards = np.concatenate([chunk.rewards for chunk in steps])
        if not (np.isfinite(states).all() and np.isfinite(rewards).all()):
            raise ValueError(
                "An observation or reward is not finite (NaN or infinity), so this rollout was not used. "
                "VecCheckNan finds the step."
            )
        self.states.update(states)
        self._rewarded_share += thresholds.REWARDED_SHARE_STEP * (float(np.mean(rewards != 0)) - self._rewarded_share)
        last = _last_steps(steps)
        episode_sums = self._record(chunks)

        credited = None
        if self.credit.active:
            shares = np.concatenate([self.credit.rewards(*pair) for pair in zip(steps, episode_sums, strict=True)])
            self._credited_returns.update(ppo.discounted_sums(shares, gamma * ~last)[:, None])
            credited = np.clip(
                shares / self._credited_returns.std, -thresholds.REWARD_CLIP, thresholds.REWARD_CLIP
            ).astype(np.float32)
            self.metrics["credit_error"] = self.credit.error_share

        nu, advantages = 0.0, np.zeros(len(rewards), np.float32)
        if self.settings.nu != 0 and self.best_real.trajectories:
            self._steps_since_synthesis += len(rewards)
            if self.stitcher is not None and self._steps_since_synthesis >= self.settings.synthesis_interval:
                self._synthesize(self.stitcher)
            models = self._worth_imitating()
            if models:
                nu = self._nu()
                advantages = self._imitate(models, steps, self.states.standardise(states), last, gamma, gae_lambda)
        self._summarise(nu, time.perf_counter() - began)
        return Feedback(advantages, nu, credited)

    def _record(self, chunks: Sequence[tuple[Hashable, Trajectory]]) -> list[np.ndarray | None]:
        """Store and rank what has finished. Returns, for each chunk that ends a whole episode, that one's step sums."""
        ranked: list[Trajectory] = []
        episode_sums: list[np.ndarray | None] = []
        for key, chunk in chunks:
            self.credit.watch(chunk)
            episode = self.assembler.add(key, chunk, self.credit.watching)
            for stretch in episode.stored:
                self.store.add(stretch)
            ranked += episode.ranked
            complete = chunk.ended and episode.whole
            episode_sums.append(episode.sums if complete else None)
            if complete and self.credit.watching and episode.sums is not None:
                self.credit.add_episode(episode.sums, chunk)
            if complete and chunk.truncated and not chunk.terminated:
                self._time_limit = max(self._time_limit, episode.length)
        if any(sums is not None for sums in episode_sums) or not self.credit.watching:
            self.credit.fit()
        self._recent.extend((len(trajectory), trajectory.total) for trajectory in ranked)
        if ranked and np.ptp(self._recent, axis=0).all():
            correlation = float(np.corrcoef(np.array(self._recent).T)[0, 1])
            # A clumsy walker also scores best by ending early, but its ending is a fall and not a goal.
            self._length_correlation = abs(correlation) if self._ending_is_punished() else correlation
        for buffer in (self.best_real, self.elites):
            buffer.offer(ranked[::-1], self._prefer_short)
        return episode_sums

    def _ending_is_punished(self) -> bool:
        """Whether terminal steps pay clearly less than others, in a task that pays as it goes."""
        stored = self.store.trajectories
        endings = [t.rewards[-1] for t in stored if t.terminated]
        if not (endings and self.credit.paid_early):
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

    def _nu(self) -> float:
        if self.settings.nu is not None:
            return self.settings.nu
        return (
            thresholds.DENSE_NU
            if self.credit.active or self._rewarded_share >= thresholds.SPARSE_BELOW
            else thresholds.SPARSE_NU
        )

    def _worth_imitating(self) -> list[Trajectory]:
        """With ``nu`` left to itself, only elites that beat the usual episode: before a first success, none does."""
        if self.settings.nu is not None:
            return self.elites.trajectories
        typical = self._typical_return()
        return [t for t in self.elites.trajectories if t.total > typical + thresholds.BEATS_USUAL_BY * abs(typical)]

    def _synthesize(self, stitcher: Stitcher) -> None:
        began = time.perf_counter()
        self._steps_since_synthesis = 0
        kept = self.best_real.trajectories
        pool = list({id(t): t for t in [*kept[: self.settings.store_best], *self.store.trajectories]}.values())
        best = kept[0]
        if self.credit.active:
            pool = [replace(t, rewards=self.credit.rewards(t).astype(np.float32)) for t in pool]
            best = pool[0] if self.settings.store_best else best
        horizon = min(self.settings.horizon, self._time_limit or self.settings.horizon)
        if self.settings.threshold is None:
            # Any loop would let a path outlast every real episode by far, where staying alive pays.
            horizon = min(horizon, int(max(map(len, pool)) * (1 + thresholds.TARGET_GAIN)) + 1)
        typical = self._typical_return()
        paths = stitcher.stitch(pool, self.states.standardise, horizon, best, typical, self._prefer_short)
        self.elites.offer(paths, self._prefer_short)
        self.metrics |= stitcher.metrics | {"synthesis_seconds": time.perf_counter() - began}

    def _imitate(
        self,
        models: list[Trajectory],
        steps: list[Trajectory],
        states: np.ndarray,
        last: np.ndarray,
        gamma: float,
        gae_lambda: float,
    ) -> np.ndarray:
        """Train the discriminator and the critic. ``states`` has one more row for each chunk than it has steps."""
        count = len(last)
        own = np.arange(count) + np.cumsum(last) - last
        pairs = np.hstack([states[own], np.concatenate([chunk.actions for chunk in steps])], dtype=np.float32)
        drawn = self._rng.integers(sum(map(len, models)), size=count)
        model_states = self.states.standardise(np.concatenate([t.states[:-1] for t in models])[drawn])
        model_pairs = np.hstack([model_states, np.concatenate([t.actions for t in models])[drawn]], dtype=np.float32)
        rows, labels = np.concatenate([pairs, model_pairs]), np.arange(2 * count) >= count
        self.discriminator.fit(rows, labels, self._batches(2 * count, 1), logistic=True)
        logits = self.discriminator(rows)
        self.metrics["discriminator_accuracy"] = float(np.mean((logits > 0) == labels))

        if self.settings.imitation_reward == "constant":
            logits = np.zeros_like(logits)
        survival = {"survival": 1.0, "haste": 0.0}.get(
            self.settings.imitation_reward, (1 + self._length_correlation) / 2
        )
        rewards = imitation_reward(logits[:count], survival)
        self.metrics["imitation_reward"] = float(rewards.mean())
        rewards *= thresholds.REWARD_SCALE * max(1 - gamma, 1 / self.settings.horizon)
        return self._advantages(rewards, steps, states, last, gamma, gae_lambda)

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

    def _summarise(self, nu: float, seconds: float) -> None:
        self.metrics |= {"nu": nu, "seconds": seconds}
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
        }
        return {f"{group}.{name}": array for group, arrays in groups.items() for name, array in arrays.items()} | {
            "version": np.array(STATE_VERSION),
            "states": self.states.table.copy(),
            "credited_returns": self._credited_returns.table.copy(),
            "credit_inputs": self.credit.inputs.table.copy(),
            "credit_episodes": np.array(self.credit.episodes),
            "paid_early": np.array(self.credit.paid_early),
            "recent": np.array(self._recent),
            "length_correlation": np.array(self._length_correlation),
            "rewarded_share": np.array(self._rewarded_share),
            "time_limit": np.array(self._time_limit),
            "threshold_ratio": np.array(self.stitcher.ratio if self.stitcher else np.nan),
        }

    def load(self, state: dict[str, np.ndarray]) -> None:
        """Take over what :meth:`state` gave, under this object's own settings."""
        if state["version"] > STATE_VERSION:
            raise ValueError(f"This STILE state has format {state['version']}: upgrade sb3_vr to open it.")

        def group(name: str) -> dict[str, np.ndarray]:
            return {key.partition(".")[2]: array for key, array in state.items() if key.startswith(f"{name}.")}

        self.discriminator.load(group("discriminator"))
        self.critic.load(group("critic"))
        self.states.table = state["states"].copy()
        self._credited_returns.table = state["credited_returns"].copy()
        self.credit.inputs.table = state["credit_inputs"].copy()
        self.credit.episodes = deque(state["credit_episodes"], self.credit.episodes.maxlen)
        self.credit.paid_early = bool(state["paid_early"])
        self.credit.fit()
        self._recent = deque(map(tuple, state["recent"]), thresholds.RECENT_EPISODES)
        self._length_correlation = float(state["length_correlation"])
        self._rewarded_share = float(state["rewarded_share"])
        self._time_limit = int(state["time_limit"])
        if self.stitcher is not None and np.isfinite(state["threshold_ratio"]):
            self.stitcher.ratio = float(state["threshold_ratio"])
        for name, buffer in (("elites", self.elites), ("best_real", self.best_real)):
            saved = trajectories.unpack(group(name))
            buffer.trajectories = [t for t in saved if self.stitcher or not t.stitched][: buffer.capacity]
        self.store = TransitionStore(self.settings.store_size)
        for trajectory in trajectories.unpack(group("store")):
            self.store.add(trajectory)

"""What STILE needs of a rollout and SB3's buffer lacks: raw observations and rewards, and how episodes ended."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_vr.common.features import encode_actions, encode_states
from sb3_vr.common.trajectory import Trajectory
from sb3_vr.stile.raw_view import RawView


class RolloutLog:
    """:param normalizer: the env's VecNormalize, whose drifting statistics are undone here"""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        normalizer: VecNormalize | None,
        observations: Any,
        episode_starts: np.ndarray,
    ) -> None:
        self._space, self._action_space, self._normalizer = observation_space, action_space, normalizer
        self._view = RawView(observation_space, normalizer)
        self._first = episode_starts.copy()
        self._states = [self._current_states(observations)]
        self._actions: list[np.ndarray] = []
        self._rewards: list[np.ndarray] = []  # as PPO gets them
        self._raw_rewards: list[np.ndarray] = []  # as the normalizer got them, with the variance that it divided by
        self._variances: list[float] = []
        self._bootstraps: dict[tuple[int, int], float] = {}
        # For each env: the step, last state and flags of each episode that ended.
        self._ends: list[list[tuple[int, np.ndarray, dict[str, Any]]]] = [[] for _ in episode_starts]
        self._infos: list[dict[str, Any]] = []

    def _current_states(self, observations: Any) -> np.ndarray:
        raw = self._view.latest(observations)
        if isinstance(self._space, spaces.Box) and len(self._space.shape) == 1:
            return np.array(raw, np.float32)
        return encode_states(self._space, raw)

    def add(self, actions: np.ndarray, observations: Any, rewards: np.ndarray, dones: np.ndarray, infos: Any) -> None:
        """One ``env.step``: what it was given, and what it returned."""
        for env in dones.nonzero()[0]:
            last = infos[env].get("terminal_observation")
            if last is None:
                state = self._states[-1][env]
            else:
                batch = (
                    {k: np.asarray(v)[None] for k, v in last.items()}
                    if isinstance(last, dict)
                    else np.asarray(last)[None]
                )
                state = encode_states(self._space, self._view.raw(batch))[0]
            self._ends[env].append((len(self._rewards), state, dict(infos[env])))  # an env may refill its dicts
        self._states.append(self._current_states(observations))
        self._actions.append(actions.copy())
        self._rewards.append(rewards.astype(np.float32))
        if self._normalizer is not None and self._normalizer.norm_reward:
            self._raw_rewards.append(self._normalizer.old_reward.copy())
            self._variances.append(float(self._normalizer.ret_rms.var))
        self._infos = infos

    def bootstrap(self, env: int, value: float) -> np.float32:
        """Note what PPO adds to the last step's reward at a time limit, and return it."""
        self._bootstraps[len(self._rewards) - 1, env] = value
        return np.float32(value)

    def bootstraps(self) -> np.ndarray:
        table = np.zeros((len(self._rewards), len(self._ends)), np.float32)
        for place, value in self._bootstraps.items():
            table[place] = value
        return table

    def _in_own_units(self, edited: np.ndarray, steps: slice) -> np.ndarray:
        """Rewards (steps, envs) as the normalizer got them, with whatever a wrapper or callback added afterwards."""
        if self._normalizer is None or len(self._raw_rewards) != len(self._rewards):
            return edited
        raw = np.array(self._raw_rewards[steps])
        scale = np.sqrt(np.array(self._variances[steps])[:, None] + self._normalizer.epsilon)
        paid = (raw / scale).clip(-self._normalizer.clip_reward, self._normalizer.clip_reward)
        return np.where(np.abs(edited - paid) <= 1e-5 * np.abs(paid), raw, raw + (edited - paid) * scale)

    def for_buffer(self, rewards: np.ndarray) -> np.ndarray:
        """From the chunks' rewards, laid end to end, to (steps, envs) on the normalizer's scale. Nothing is clipped."""
        table = rewards.reshape(len(self._ends), -1).T
        if self._normalizer is None or len(self._raw_rewards) != len(self._rewards):
            return table
        return table / np.sqrt(self._variances[-1] + self._normalizer.epsilon)

    def latest_rewards(self) -> np.ndarray:
        return self._in_own_units(self._rewards[-1][None], slice(-1, None))[0]

    def edits(self, in_buffer: np.ndarray) -> np.ndarray:
        """What has been added to the rewards since they entered the buffer."""
        unedited = np.stack(self._rewards) + self.bootstraps()
        return np.where(np.isclose(in_buffer, unedited, rtol=1e-6, atol=0), 0, in_buffer - unedited)

    def chunks(self, rewards_in_buffer: np.ndarray | None = None) -> list[tuple[Hashable, Trajectory]]:
        """Each env's steps in turn, cut where episodes end."""
        states, actions = np.stack(self._states, axis=1), np.stack(self._actions, axis=1)
        edited = np.stack(self._rewards) + (0 if rewards_in_buffer is None else self.edits(rewards_in_buffer))
        rewards = np.ascontiguousarray(self._in_own_units(edited, slice(None)).T, np.float32)
        steps = rewards.shape[1]
        chunks: list[tuple[Hashable, Trajectory]] = []
        for env, ends in enumerate(self._ends):
            encoded = encode_actions(self._action_space, actions[env])
            unfinished = [] if ends and ends[-1][0] == steps - 1 else [(steps - 1, states[env, -1], self._infos[env])]
            start = 0
            for index, (step, last_state, info) in enumerate(ends + unfinished):
                ended, timed_out = index < len(ends), bool(info.get("TimeLimit.truncated", False))
                chunk = Trajectory(
                    np.concatenate([states[env, start : step + 1], last_state[None]]),
                    encoded[start : step + 1],
                    rewards[env, start : step + 1],
                    first=start > 0 or bool(self._first[env]),
                    terminated=ended and not timed_out,
                    truncated=ended and timed_out,
                    restarted=bool(info.get("restarted", False)),
                )
                chunks.append((env, chunk))
                start = step + 1
        return chunks

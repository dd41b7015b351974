"""Standard units for PPO's policy and rollout. ``fast.units`` says how they work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_vr.common.features import map_fields
from sb3_vr.common.moments import Moments
from sb3_vr.fast import units
from sb3_vr.fast.rows import row_reader
from sb3_vr.stile import ppo
from sb3_vr.stile.buffer import own_buffer


def _first_layers(policy: Any) -> list[Any]:
    extractor = getattr(policy, "mlp_extractor", None)
    if type(extractor) is not MlpExtractor:
        return []
    return units.first_layers(policy, [extractor.policy_net, extractor.value_net])


def _heads(policy: Any) -> list[Any]:
    return [policy.value_net] if units.is_plain(getattr(policy, "value_net", None)) else []


def fit_first_layers(policy: Any, states: Moments) -> bool:
    """Have an untrained policy begin as it would on standardised observations. Returns whether it has changed."""
    layers, frame = _first_layers(policy), units.frame_of(states)
    units.to_raw(layers, frame)
    return bool(layers) and units.changes_inputs(frame)


class RolloutUnits(units.Units):
    def __init__(self, policy: nn.Module) -> None:
        super().__init__(policy)
        self._in_use: tuple[np.ndarray | None, float] | None = None
        self._running = np.empty(0)  # each env's discounted sum of rewards so far
        self._takes_inputs = self._takes_values = False

    def rest(self, policy: nn.Module, waiting: bool) -> None:
        """Leave the next update in raw units. After a short wait, the policy still counts as untrained."""
        self.take_freshness(policy, keep=waiting)
        self._takes_inputs = self._takes_values = False

    def follow(self, model: Any, rewards: np.ndarray) -> float:
        """Take in a rollout, whose rewards are (steps, envs). Returns the factor by which its values have moved."""
        policy, buffer, normalizer = model.policy, own_buffer(model), model.get_vec_normalize_env()
        fresh, self._takes_inputs = self.take_freshness(policy), False
        is_known = units.is_hosts(buffer, "add", "_get_samples") and units.is_hosts(policy, "evaluate_actions")
        self._takes_values = is_known and units.are_trained(_heads(policy), policy.optimizer)
        if not (normalizer and normalizer.norm_obs):
            self._takes_inputs = is_known and units.are_trained(layers := _first_layers(policy), policy.optimizer)
            if self._takes_inputs:
                read: Any = row_reader(policy)
                rows = read(map_fields(lambda array: array.reshape(rewards.size, -1), buffer.observations))
                self.follow_rows(rows, layers, fresh)
            else:
                self.cannot_follow_rows(model)
        may_move, returns = fresh or self.returns.count > 0, self._returns(rewards, buffer.episode_starts, model.gamma)
        self.returns.update(returns[:, None])
        spread, peak = float(np.sqrt(self.returns.table[2, 0])), float(np.abs(returns).max())
        return self.follow_scale(spread, peak, _heads(policy) * self._takes_values, may_move)

    def _returns(self, rewards: np.ndarray, starts: np.ndarray, gamma: float) -> np.ndarray:
        """VecNormalize's: the discounted sum of each episode's rewards so far."""
        factors, summed = gamma * (1 - starts), rewards.astype(np.float64)
        if len(self._running) == rewards.shape[1]:
            summed[0] += factors[0] * self._running
        factors[0] = 0
        returns = ppo.discounted_sums(summed.T.ravel()[::-1], factors.T.ravel()[::-1])[::-1]
        self._running = returns.reshape(-1, len(rewards))[:, -1]
        return returns

    @contextmanager
    def standardised(self, model: Any) -> Iterator[tuple[np.ndarray | None, float]]:
        """The policy and its rollout in standard units. Yields the inputs' frame, if any, and a value's unit."""
        if self._in_use:  # SVRGAdam runs train() again from within, on a copy of the standardised weights
            yield self._in_use
            return
        buffer = own_buffer(model)
        layers = _first_layers(model.policy) if self._takes_inputs and units.changes_inputs(self.frame) else []
        heads = _heads(model.policy) * self._takes_values
        with self.unfolded(layers, heads) as scale:
            standard = {name: getattr(buffer, name) / np.float32(scale) for name in ("values", "returns") if heads}
            if layers:
                standard["observations"] = units.standardised(model.observation_space, buffer.observations, self.frame)
            raw, was_flat = {name: getattr(buffer, name) for name in standard}, standard and buffer.generator_ready
            vars(buffer).update(standard)
            self._in_use = self.frame if layers else None, scale
            try:
                yield self._in_use
            finally:
                self._in_use = None
                if standard and buffer.generator_ready and not was_flat:
                    raw = {name: map_fields(buffer.swap_and_flatten, arrays) for name, arrays in raw.items()}
                vars(buffer).update(raw)

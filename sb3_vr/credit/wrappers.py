"""Wrappers that make a reward harder to learn from. Scores stay those of the true reward."""

import time
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor

from sb3_vr.common import checks
from sb3_vr.common.names import public
from sb3_vr.common.wrappers import is_monitor, layers_of
from sb3_vr.credit.scores import open_accounts
from sb3_vr.hosts.call_stack import find_callers

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class _Withholding(gym.Wrapper):
    """Hides reward from the learner alone."""

    pays_at_end = False
    has_only_monitor = in_vec_env = _scoring = False
    true_reward = 0.0

    def __init__(self, env: gym.Env) -> None:
        gym.Wrapper.__init__(self, env)
        self.built_at = time.time()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        callers = find_callers(self)
        if callers.blind_scorer and not self.pays_at_end:
            raise RuntimeError(f"Masked rewards would be scored: {callers.blind_scorer}.")
        layers = layers_of(callers.outermost)
        monitors = list(filter(is_monitor, layers))
        self.has_only_monitor = bool(monitors) and isinstance(monitors[0], _UnlistedMonitor)
        self.in_vec_env, self._scoring = callers.in_vec_env, callers.scoring
        if not any(isinstance(layer, _Withholding) for layer in layers_of(self.env)):
            open_accounts(layers, self)  # the innermost alone sees the true reward
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if isinstance(self.env, _UnlistedMonitor):
            info.pop("episode", None)  # the outermost layer or monitor records it, where episodes really end
        self.true_reward = float(reward)
        paid = self.true_reward if self._scoring else self._paid(self.true_reward, terminated or truncated)
        return observation, paid, terminated, truncated, info

    def _paid(self, reward: float, ended: bool) -> float:
        raise NotImplementedError


@public()
class EpisodicReward(_Withholding, gym.utils.RecordConstructorArgs):
    """Pays nothing until an episode's last step, and then its whole return.

    :param env: the environment
    """

    pays_at_end = True

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        _Withholding.__init__(self, env)
        self._owed = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._owed = 0.0
        return super().reset(**kwargs)

    def _paid(self, reward: float, ended: bool) -> float:
        total = self._owed + reward
        self._owed = 0.0 if ended else total
        return total if ended else 0.0


class _UnlistedMonitor(Monitor):
    """Has ``evaluate_policy`` read scores from the info, and not sum the rewards.

    It is left out of the spec: ``gym.make(env.spec)`` cannot rebuild a Monitor, and MaskedReward adds it again.
    """

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


@public()
class MaskedReward(_Withholding, gym.utils.RecordConstructorArgs):
    """Zeroes each reward with a probability.

    A Monitor on either side scores the true reward. If the env has none yet, this puts one beneath itself.

    :param env: the environment
    :param probability: the chance that a step's reward is withheld
    """

    def __init__(self, env: gym.Env, probability: float = 0.9) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, probability=probability)
        self.probability = checks.number("probability", probability, 0, 1)
        _Withholding.__init__(self, env if is_wrapped(env, Monitor) else _UnlistedMonitor(env))
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # apart from the env's own stream
        return super().reset(seed=seed, options=options)

    def _paid(self, reward: float, ended: bool) -> float:
        return 0.0 if self._rng.random() < self.probability else reward

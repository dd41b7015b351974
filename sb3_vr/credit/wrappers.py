"""Wrappers that make a reward harder to learn from. Scores stay those of the true reward."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor

from sb3_vr.common import checks
from sb3_vr.common.names import public
from sb3_vr.common.wrappers import layers_of
from sb3_vr.hosts.call_stack import find_callers

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


@public()
class EpisodicReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays nothing until an episode's last step, and then its whole return. Put it outside any time limit.

    :param env: the environment
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._owed = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._owed = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._owed += float(reward)
        paid = 0.0
        if terminated or truncated:
            paid, self._owed = self._owed, 0.0
        return observation, paid, terminated, truncated, info


class _UnlistedMonitor(Monitor):
    """Left out of the spec: ``gym.make(env.spec)`` cannot rebuild a Monitor, and MaskedReward adds it again."""

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


class _TrueRewards(list[float]):
    """Stands as the list of rewards in a Monitor outside ``MaskedReward``, and puts back what that withheld."""

    def __init__(self, masked: "MaskedReward", rewards: Iterable[float] = ()) -> None:
        super().__init__(rewards)
        self._masked = masked

    def __reduce__(self) -> tuple[Any, ...]:
        return _TrueRewards, (self._masked, list(self))  # a copy must not go through append

    def append(self, reward: float) -> None:
        super().append(reward + self._masked.withheld)


@public()
class MaskedReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Zeroes each reward with a probability.

    A Monitor on either side scores the true reward. If the env has none yet, this puts one beneath itself.

    :param env: the environment
    :param probability: the chance that a step's reward is withheld
    """

    def __init__(self, env: gym.Env, probability: float = 0.9) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, probability=probability)
        self.probability = checks.number("probability", probability, 0, 1)
        gym.Wrapper.__init__(self, env if is_wrapped(env, Monitor) else _UnlistedMonitor(env))
        self._rng = np.random.default_rng()
        self.withheld = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # apart from the env's own stream
        layers = layers_of(find_callers(self).outermost)
        for layer in takewhile(lambda layer: layer is not self, layers):
            if isinstance(layer, Monitor):
                layer.rewards = _TrueRewards(self)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.withheld = float(reward) if self._rng.random() < self.probability else 0.0
        return observation, float(reward) - self.withheld, terminated, truncated, info

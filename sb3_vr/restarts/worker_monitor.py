"""Scores for a SubprocVecEnv worker that has no Monitor.

``evaluate_policy`` counts every finished episode unless it finds a Monitor, and a worker cannot tell that it is
being evaluated. With a Monitor in the stack it counts only those with an ``episode`` key, which restarted ones lack.
"""

import time
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor

from sb3_vr.restarts.scores import StepOverride
from sb3_vr.restarts.shim import RestartShim


class _CountEpisodes(StepOverride):
    rewards: list[float]
    t_start: float

    def __call__(self, action: Any) -> tuple:
        observation, reward, terminated, truncated, info = self.step(action)
        self.rewards.append(float(reward))
        if (terminated or truncated) and not self.shim.restarted:
            info["episode"] = {"r": sum(self.rewards), "l": len(self.rewards), "t": time.time() - self.t_start}
        return observation, reward, terminated, truncated, info


class WorkerMonitor(Monitor):
    """Answers as a Monitor from inside the stack, and counts at the outside, where ``evaluate_policy`` would have."""

    step = gym.Wrapper.step
    reset = gym.Wrapper.reset  # type: ignore[assignment]

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def begin_episode(self, layers: list[gym.Env], shim: RestartShim) -> None:
        """Start the count afresh, unless the user has put a Monitor of their own among the outer ``layers``."""
        if sum(isinstance(layer, Monitor) for layer in layers) == 1:
            counter = _CountEpisodes.install(layers[0], shim)
            counter.rewards, counter.t_start = [], self.t_start

"""Speed on Atari-sized frames on a GPU: SVRDQN's updates beside stock DQN's, and STILE's steps beside stock PPO's.

    python benchmarks/gpu.py

The settings are those of the zoo's Atari configs. Each of DQN's ``train()`` calls makes one update of 32 rows, and the
target moves every 250 updates. The frames cost next to nothing to make, so the learner's whole cost shows.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from sb3_vr import STILE, SVRDQN

ARMS: dict[str, tuple[type[DQN], dict[str, Any]]] = {
    "SB3 DQN": (DQN, {}),
    "SVRDQN, Adam": (SVRDQN, {"defaults": "dqn", "optimizer_class": torch.optim.Adam, "double_q": False}),
    "SVRDQN, Adam and Double Q": (SVRDQN, {"defaults": "dqn", "optimizer_class": torch.optim.Adam}),
    "SVRDQN": (SVRDQN, {"defaults": "dqn"}),
}


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)
    frames = np.random.default_rng(0).integers(256, size=(64, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.frames[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        frame = self.np_random.integers(len(self.frames))
        return self.frames[frame], float(frame % 6 == action), self.np_random.random() < 0.005, False, {}


def prepare(cls: type[DQN], settings: dict[str, Any]) -> DQN:
    model = cls("CnnPolicy", Frames(), buffer_size=20_000, target_update_interval=1000, device="cuda", **settings)
    model.set_logger(Logger(None, []))
    buffer, rng = model.replay_buffer, np.random.default_rng(0)
    for frames in (buffer.observations, buffer.next_observations):
        frames[:] = rng.integers(256, size=frames.shape, dtype=np.uint8)
    buffer.rewards[:] = rng.normal(size=buffer.rewards.shape)
    buffer.full = True
    return model


def update_rate(model: DQN, updates: int = 500) -> float:
    began = time.perf_counter()
    for _ in range(updates):
        for _ in range(4):
            model._on_step()
        model.train(gradient_steps=1, batch_size=32)
    torch.cuda.synchronize()
    return updates / (time.perf_counter() - began)


def step_rate(model: PPO, steps: int = 4096) -> float:
    began = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    torch.cuda.synchronize()
    return steps / (time.perf_counter() - began)


def report(unit: str, rate: Callable[[Any], float], models: dict[str, Any]) -> None:
    """The median of three rounds after a warm-up, over the first model's."""
    medians = np.median([list(map(rate, models.values())) for _ in range(4)][1:], axis=0)
    print(f"\n| Arm | {unit}/s | Over SB3 |\n|---|---|---|")
    for name, median in zip(models, medians, strict=True):
        print(f"| {name} | {median:,.0f} | {median / medians[0]:.2f} |")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    report("Updates", update_rate, {name: prepare(*arm) for name, arm in ARMS.items()})
    envs, settings = partial(make_vec_env, Frames, 8), {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "seed": 0}
    report("Steps", step_rate, {cls.__name__: cls("CnnPolicy", envs(), **settings) for cls in (PPO, STILE)})

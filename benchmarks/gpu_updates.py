"""Updates per second on Atari-sized frames on a GPU: SVRDQN beside stock DQN.

    python benchmarks/gpu_updates.py

As in the zoo's Atari config, each ``train()`` makes one update of 32 rows, and the target moves every 250 updates.
"""

import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger

from sb3_vr import SVRDQN

ARMS: dict[str, tuple[type[DQN], dict[str, Any]]] = {
    "SB3 DQN": (DQN, {}),
    "SVRDQN, Adam": (SVRDQN, {"defaults": "dqn", "optimizer_class": torch.optim.Adam, "double_q": False}),
    "SVRDQN, Adam and Double Q": (SVRDQN, {"defaults": "dqn", "optimizer_class": torch.optim.Adam}),
    "SVRDQN": (SVRDQN, {"defaults": "dqn"}),
}


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)


def prepare(cls: type[DQN], settings: dict[str, Any]) -> DQN:
    model = cls("CnnPolicy", Frames(), buffer_size=20_000, target_update_interval=1000, device="cuda", **settings)
    model.set_logger(Logger(None, []))
    buffer, rng = model.replay_buffer, np.random.default_rng(0)
    for frames in (buffer.observations, buffer.next_observations):
        frames[:] = rng.integers(256, size=frames.shape, dtype=np.uint8)
    buffer.rewards[:] = rng.normal(size=buffer.rewards.shape)
    buffer.full = True
    return model


def rate(model: DQN, updates: int = 500) -> float:
    began = time.perf_counter()
    for _ in range(updates):
        for _ in range(4):
            model._on_step()
        model.train(gradient_steps=1, batch_size=32)
    torch.cuda.synchronize()
    return updates / (time.perf_counter() - began)


if __name__ == "__main__":
    models = {name: prepare(*arm) for name, arm in ARMS.items()}
    rounds = [{name: rate(model) for name, model in models.items()} for _ in range(4)][1:]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n| Arm | Updates/s | Over SB3 |\n|---|---|---|")
    medians = {name: np.median([each[name] for each in rounds]) for name in ARMS}
    for name, median in medians.items():
        print(f"| {name} | {median:,.0f} | {median / medians['SB3 DQN']:.2f} |")

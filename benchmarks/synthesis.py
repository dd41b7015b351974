"""STILE's synthesis: its time beside a stock PPO iteration, its growth with the store, and memory over a long run.

python benchmarks/synthesis.py
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import psutil
import torch
from stable_baselines3 import PPO

from sb3_vr import STILE
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.stitcher import Stitcher
from sb3_vr.stile.trajectories import TransitionStore


def seconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.process_time()
        function()
        times.append(time.process_time() - began)
    return min(times)


def synthesis_seconds(model: STILE, transitions: int) -> float:
    """At horizon 1,000, with the threshold that tuning has reached on those transitions."""
    store = TransitionStore(transitions)
    for trajectory in model.imitation.store.trajectories:
        store.add(trajectory)
    pool = list(store.trajectories)
    stitcher = Stitcher(ImitationSettings(), np.random.default_rng(0))
    best = max(pool, key=lambda trajectory: trajectory.total)
    stitch = partial(stitcher.stitch, pool, model.imitation.states.standardise, 1000, best, 0.0, False)
    for _ in range(5):
        stitch()
    return seconds(stitch)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Task | 2,048 transitions, share of a PPO iteration | 20,480 over 2,048 |\n|---|---|---|")
    for env in ("Hopper-v5", "HalfCheetah-v5", "Ant-v5"):
        iteration = seconds(partial(PPO("MlpPolicy", env, seed=0, device="cpu").learn, 2048))
        stile = STILE("MlpPolicy", env, store_size=20_480, stitching=False, seed=0, device="cpu").learn(22_000)
        small, large = (synthesis_seconds(stile, size) for size in (2048, 20_480))
        print(f"| {env} | {small / iteration:.1%} | {large / small:.1f} |", flush=True)
    stile = STILE("MlpPolicy", "HalfCheetah-v5", seed=0, device="cpu")
    memory = [psutil.Process().memory_info().rss for _ in range(10) if stile.learn(20_480, reset_num_timesteps=False)]
    print(f"\nMemory at 205k steps over that at 41k: {memory[-1] / memory[1]:.2f}")

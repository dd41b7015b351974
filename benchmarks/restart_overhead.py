"""What VisitedStateReset costs a stock PPO run with its callback, and whether its memory stays level.

    python benchmarks/restart_overhead.py time
    python benchmarks/restart_overhead.py memory

Two runs that start their episodes differently simulate different contacts, so their totals differ by chance. The
overhead is therefore the extra CPU time spent between the model and the simulator's own `step`, callback included,
as a share of the plain run. Each run has a new process, and so pays for its own imports.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium as gym
import psutil
import torch
from stable_baselines3 import PPO

from sb3_vr import RestartCallback, VisitedStateReset


def time_calls(owner: Any, *methods: str) -> list[float]:
    """Add up the CPU time of these methods in the returned cell."""
    seconds = [0.0]

    def timed(method: Callable) -> Callable:
        def call(*args: Any) -> Any:
            began = time.process_time()
            result = method(*args)
            seconds[0] += time.process_time() - began
            return result

        return call

    for name in methods:
        setattr(owner, name, timed(getattr(owner, name)))
    return seconds


def train(env_id: str, steps: int, wrapped: bool) -> tuple[float, float]:
    """CPU seconds of the whole run, and of the part between the model and the simulator."""
    torch.set_num_threads(1)
    env = gym.make(env_id)
    model = PPO("MlpPolicy", VisitedStateReset(env) if wrapped else env, seed=0, device="cpu")
    callback = RestartCallback() if wrapped else None
    simulator, stack = time_calls(env.unwrapped, "step"), time_calls(model.env, "step")
    hooks = time_calls(callback, "_on_training_start", "_on_step", "_on_rollout_end") if callback else [0.0]
    began = time.process_time()
    model.learn(steps, callback)
    return time.process_time() - began, stack[0] + hooks[0] - simulator[0]


def resident_megabytes(env_id: str, steps: int) -> list[float]:
    """Memory after each of ten stretches of ``steps`` random actions."""
    env = VisitedStateReset(gym.make(env_id), enabled=True)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(9_973)]
    readings = []
    for step in range(1, 10 * steps + 1):
        if any(env.step(actions[step % len(actions)])[2:4]):
            env.reset()
        if step % steps == 0:
            readings.append(psutil.Process().memory_info().rss / 1e6)
    return readings


def in_new_process(function: Callable, *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--env", nargs="+", default=["CartPole-v1", "Hopper-v5", "Humanoid-v5"])
    parser.add_argument("--steps", type=int, default=100_000, help="the length of one usual run")
    args = parser.parse_args()
    for env_id in args.env:
        if args.what == "memory":
            first, *_, last = readings = in_new_process(resident_megabytes, env_id, args.steps)
            print(f"{env_id}: {first:.1f} MB after one run, {last:.1f} after ten, peak {max(readings) / first:.3f}x")
            continue
        total, between = in_new_process(train, env_id, args.steps, False)
        our_total, our_between = in_new_process(train, env_id, args.steps, True)
        overhead = (our_between - between) / total
        print(f"{env_id}: {overhead:.1%} of {total:.0f} s (whole runs: {our_total / total:.2f}x)", flush=True)


if __name__ == "__main__":
    main()

"""SVRGAdam in stock models, on their default networks: the cost of an update over Adam's, and the variance left.

    python benchmarks/update_cost.py [ALGORITHM ...]

Both optimizers go on from the same partly trained model, on one thread.
"""

import io
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from sb3_vr import STILE, use_svrg
from sb3_vr.svrg import pauses

CARTPOLE = (DQN, QRDQN, PPO, RecurrentPPO, MaskablePPO, TRPO, STILE)
PENDULUM = (SAC, TD3, DDPG, TQC, CrossQ)


def seconds(model: Any) -> float:
    began = time.process_time()
    if hasattr(model, "replay_buffer"):
        for _ in range(32):  # one whole snapshot period
            model.train(gradient_steps=1, batch_size=model.batch_size)
    else:
        model.train()
    return time.process_time() - began


def logged_share_left(model: Any) -> float:
    logs = model.logger.name_to_value
    return logs["train/grad_variance_corrected"] / logs["train/grad_variance_plain"]


def share_left_at_fixed_weights(model: Any) -> float:
    """Half way through a snapshot period, with learning stopped, so that only the minibatch varies."""
    model.train(gradient_steps=16, batch_size=model.batch_size)
    model.lr_schedule, model.tau = lambda _: 0.0, 0.0
    for optimizer in model.train.source.optimizers:
        optimizer.settings = replace(optimizer.settings, snapshot_every=1000)
        optimizer.variance._estimate = None
    model.train(gradient_steps=140, batch_size=model.batch_size)
    return logged_share_left(model)


def measure(cls: Any) -> tuple[float, float, float | None]:
    env = make_vec_env(
        "CartPole-v1" if cls in CARTPOLE else "Pendulum-v1",
        wrapper_class=(lambda env: ActionMasker(env, lambda _: np.ones(2, bool))) if cls is MaskablePPO else None,
    )
    off_policy = hasattr(cls, "save_replay_buffer")
    settings = {"learning_starts": 4096} if off_policy else {"batch_size": 32} if cls is RecurrentPPO else {}
    adam = cls("MlpLstmPolicy" if cls is RecurrentPPO else "MlpPolicy", env, seed=0, device="cpu", **settings)
    file = io.BytesIO()
    adam.learn(4096 + (100 if cls is CrossQ else 1000) if off_policy else 1).save(file)
    svrg: Any = use_svrg(cls.load(file, env, device="cpu"))
    if off_policy:
        svrg.replay_buffer = adam.replay_buffer
        svrg.set_logger(Logger(None, []))
    else:
        svrg.learn(1)
    times = np.array([[seconds(adam), seconds(svrg)] for _ in range(3)]).min(axis=0)
    if not off_policy:
        svrg.learn(1)  # the timed epochs overfit one rollout
    logged = logged_share_left(svrg)
    return times[1] / times[0], logged, share_left_at_fixed_weights(svrg) if off_policy else None


if __name__ == "__main__":
    torch.set_num_threads(1)
    pauses.LEAST_REMOVED = -np.inf  # the snapshots are what is measured
    print("| Algorithm | Cost over Adam | Variance removed, as logged | At fixed weights |\n|---|---|---|---|")
    for algorithm in CARTPOLE + PENDULUM:
        if algorithm.__name__ in sys.argv or len(sys.argv) == 1:
            cost, logged, fixed = measure(algorithm)
            removed = f"{1 - logged:.0%} | {'' if fixed is None else f'{1 - fixed:.0%}'}"
            print(f"| {algorithm.__name__} | {cost:.1f} | {removed} |", flush=True)

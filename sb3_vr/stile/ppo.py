"""Advantages and the clipped objective, for two reward streams."""

import numpy as np
import torch
from torch import Tensor


def discounted_sums(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """``out[t] = values[t] + factors[t] * out[t + 1]``, for (n,) arrays. A factor of 0 ends a trajectory."""
    out, running = [], 0.0
    for value, factor in zip(values[::-1].tolist(), factors[::-1].tolist(), strict=True):
        running = value + factor * running
        out.append(running)
    return np.array(out[::-1], np.float32)


def advantages(
    rewards: np.ndarray, values: np.ndarray, next_values: np.ndarray, last: np.ndarray, gamma: float, lam: float
) -> np.ndarray:
    """GAE over trajectories laid end to end. ``next_values`` is 0 after a terminal step; ``last`` marks each end."""
    return discounted_sums(rewards + gamma * next_values - values, gamma * lam * ~last)


def clipped_objective(ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """PPO's objective for each row."""
    return torch.min(advantage * ratio, advantage * ratio.clamp(1 - clip_range, 1 + clip_range))


def mixed_objective(ratio: Tensor, true: Tensor, imitation: Tensor, nu: float, clip_range: float) -> Tensor:
    """Line 12 of Algorithm 4.3, for each row: the two streams' clipped objectives, weighted ``1 - nu`` and ``nu``."""
    return (1 - nu) * clipped_objective(ratio, true, clip_range) + nu * clipped_objective(ratio, imitation, clip_range)


def gains_and_losses(true: np.ndarray, imitation: np.ndarray, nu: float) -> tuple[np.ndarray, np.ndarray]:
    """``P`` and ``N``, with which :func:`mixed_objective` is ``P min(ratio, 1 + ε) + N max(ratio, 1 - ε)``."""
    return (
        (1 - nu) * np.maximum(true, 0) + nu * np.maximum(imitation, 0),
        (1 - nu) * np.minimum(true, 0) + nu * np.minimum(imitation, 0),
    )

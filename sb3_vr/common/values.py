"""For formulas that are written once, and run on tensors or on NumPy's arrays, whose calls cost a third as much."""

from typing import Any

import numpy as np
import torch

type Values = Any  # a tensor or an array. All that meet in one formula are of one kind.


def clipped(values: Values, low: float, high: float) -> Values:
    if isinstance(values, torch.Tensor):
        return values.clamp(low, high)
    return np.minimum(np.maximum(values, low), high)  # ``clip`` spends longer on its checks


def joined(parts: list[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts) if isinstance(parts[0], torch.Tensor) else np.concatenate(parts)

"""Fit an untrained policy's first layers to observations in raw units."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_vr.common.moments import Moments
from sb3_vr.fast.rows import row_reader


@torch.no_grad()
def fit_first_layers(policy: Any, states: Moments) -> bool:
    """Have them begin as they would on standardised observations. Returns whether they have changed.

    A speed of 0.01 is otherwise all but unseen. The policy stays SB3's own, with nothing more to save or export.
    """
    extractor = getattr(policy, "mlp_extractor", None)
    if type(extractor) is not MlpExtractor or row_reader(policy) is None:
        return False
    layers: list[Any] = [next(iter(network), None) for network in (extractor.policy_net, extractor.value_net)]
    if not all(type(layer) is nn.Linear and layer.bias is not None and layer.weight.requires_grad for layer in layers):
        return False
    is_flag = np.isclose(states.table[2], states.mean * (1 - states.mean))  # a rare one would be blown up
    if is_flag.all():
        return False
    for layer in layers:
        mean, std = torch.as_tensor(np.where(is_flag, [[0], [1]], [states.mean, states.std])).to(layer.weight)
        layer.weight /= std
        layer.bias -= layer.weight @ mean
    return True

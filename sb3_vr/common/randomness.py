"""Borrowing the global random generators of torch, NumPy and Python without disturbing a run."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Generator, Tensor


def _torch_generators(device: torch.device) -> list[Generator]:
    if device.type != "cuda":
        return [torch.default_generator]
    index = torch.cuda.current_device() if device.index is None else device.index
    return [torch.default_generator, torch.cuda.default_generators[index]]


def torch_random_state(device: torch.device) -> list[Tensor]:
    return [generator.get_state() for generator in _torch_generators(device)]


def set_torch_random_state(state: list[Tensor], device: torch.device) -> None:
    for generator, saved in zip(_torch_generators(device), state, strict=True):
        generator.set_state(saved)


def seed_random_streams(seed: int, device: torch.device) -> None:
    """Unlike ``torch.manual_seed``, this queues no seed for GPUs that are not in use yet."""
    random.seed(seed)
    np.random.seed(seed)
    for generator in _torch_generators(device):
        generator.manual_seed(seed)


@contextmanager
def random_streams_kept(device: torch.device) -> Iterator[None]:
    """Whatever is drawn inside, the global generators go on afterwards as if it had not been."""
    states = torch_random_state(device), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        set_torch_random_state(states[0], device)
        np.random.set_state(states[1])
        random.setstate(states[2])

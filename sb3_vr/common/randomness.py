"""Borrowing the global random generators of torch, NumPy and Python without disturbing a run."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Generator, Tensor

from sb3_vr.common.global_streams import globals_kept


def torch_random_state(device: torch.device) -> list[Tensor]:
    """The CPU's, and that of ``device`` if it is an accelerator."""
    on_device = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *on_device]


def set_torch_random_state(state: list[Tensor], device: torch.device) -> None:
    torch.set_rng_state(state[0])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(state[1], device)


def seed_random_streams(seed: int, device: torch.device) -> None:
    """Unlike ``torch.manual_seed``, this queues no seed for GPUs that are not in use yet."""
    random.seed(seed)
    np.random.seed(seed)
    set_torch_random_state([Generator(each).manual_seed(seed).get_state() for each in ("cpu", device)], device)


@contextmanager
def torch_streams_kept(*devices: torch.device) -> Iterator[None]:
    """Whatever torch draws inside, it draws again afterwards."""
    states = {device: torch_random_state(device) for device in set(devices)}
    try:
        yield
    finally:
        for device, state in states.items():
            set_torch_random_state(state, device)


@contextmanager
def random_streams_kept(device: torch.device) -> Iterator[None]:
    """Whatever is drawn inside, the global generators go on afterwards as if it had not been."""
    with globals_kept(), torch_streams_kept(device):
        yield

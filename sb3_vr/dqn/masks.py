"""Action masks beside the rows of one of SB3's replay buffers. They are its attributes, so its files keep them."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from torch import Tensor

from sb3_vr.common.global_streams import globals_kept


def prepare(buffer: Any) -> None:
    """Rows that came without masks allow every action."""
    if type(buffer) not in (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer) or buffer.optimize_memory_usage:
        raise ValueError(
            f"use_masking=True cannot keep masks in this {type(buffer).__name__}: leave out replay_buffer_class and "
            "optimize_memory_usage."
        )
    for name in ("action_masks", "next_action_masks"):
        if not hasattr(buffer, name):
            setattr(buffer, name, np.ones((buffer.buffer_size, buffer.n_envs, buffer.action_space.n), bool))


def store(buffer: Any, masks: np.ndarray, next_masks: np.ndarray, dones: np.ndarray) -> None:
    """For the row that is about to be added. An env has reset before its last masks can be read, so those allow all."""
    buffer.action_masks[buffer.pos] = masks
    buffer.next_action_masks[buffer.pos] = next_masks | dones[:, None]


def sample(buffer: Any, count: int, normalizer: Any) -> tuple[Any, Tensor, Tensor]:
    """The buffer's sample, and the masks of its observations and next observations.

    SB3 does not tell which rows it drew. So a twin, whose observations are the masks, draws on the same random numbers.
    """
    twin = object.__new__(NStepReplayBuffer if type(buffer) is NStepReplayBuffer else ReplayBuffer)
    vars(twin).update(vars(buffer), observations=buffer.action_masks, next_observations=buffer.next_action_masks)
    with globals_kept():
        masks = twin.sample(count)
    return buffer.sample(count, env=normalizer), masks.observations, masks.next_observations

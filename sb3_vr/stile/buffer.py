"""A rollout with two streams of advantages."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_vr.hosts import sb3


def own_buffer(model: Any) -> Any:
    """SVRGAdam's link puts a stand-in around it."""
    return getattr(model.rollout_buffer, "__wrapped__", model.rollout_buffer)


class TwoStreamBuffer(NamedTuple):
    """It holds the model's rollout buffer and does not derive from it, so that may be of any class."""

    rollout: RolloutBuffer
    imitation_advantages: np.ndarray  # env by env, as the rollout lays its rows out for minibatches
    nu: float

    def get(self, batch_size: int) -> Iterator[Any]:
        """The rollout's own minibatches, each with its ``imitation_advantages``."""
        for batch in sb3.minibatches_with(self.rollout, batch_size, self._extended):
            if hasattr(batch, "imitation_advantages"):
                yield batch
            elif self.nu == 0:
                yield self._extended(batch, np.zeros(len(batch.advantages), int))
            else:
                raise TypeError(
                    f"STILE cannot tell which rows a minibatch of {type(self.rollout).__name__} holds. Have its get() "
                    "yield what self._get_samples(indices) returns, as RolloutBuffer's does."
                )

    def _extended(self, batch: Any, rows: np.ndarray) -> Any:
        imitation = self.rollout.to_torch(self.imitation_advantages[rows])
        return SimpleNamespace(**batch._asdict(), imitation_advantages=imitation)

"""Standard units for a Q-network, from samples of its replay buffer. ``fast.units`` says how they work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from sb3_vr.common.features import map_fields
from sb3_vr.fast import units
from sb3_vr.fast.rows import row_reader
from sb3_vr.svrg.buffers import bystander

_ROWS_PER_LOOK = 1024
# The statistics are taken whenever this share of the updates is new, and at least this many.
_NEW_SHARE, _FEWEST_UPDATES = 0.1, 128


def _first_layers(network: Any) -> list[Any]:
    return units.first_layers(network, [network.q_net]) if _is_stock(network) else []


def _heads(network: Any) -> list[Any]:
    return [network.q_net[-1]] if _is_stock(network) and units.is_plain(network.q_net[-1]) else []


def _is_stock(network: Any) -> bool:
    return units.is_hosts(network, "forward") and type(getattr(network, "q_net", None)) is nn.Sequential


def return_size(mean: float, variance: float, continuing: float) -> float:
    """About the deviation of a discounted sum of rewards so far, by which VecNormalize divides.

    :param continuing: the mean factor on the next state's value, which is 0 after a terminal step
    """
    horizon = 1 / max(1 - continuing, 1e-3)
    return float(np.sqrt((mean * (horizon - 1)) ** 2 / 3 + variance * horizon))


class ReplayUnits(units.Units):
    def __init__(self, policy: nn.Module) -> None:
        super().__init__(policy)
        self._looked_at: int | None = None
        self._takes_inputs = self._takes_values = False

    def is_due(self, updates: int) -> bool:
        last = self._looked_at
        return last is None or not 0 <= updates - last < max(_NEW_SHARE * last, _FEWEST_UPDATES)

    def follow(self, model: Any, batch_size: int, updates: int) -> None:
        self._looked_at, normalizer, buffer = updates, model.get_vec_normalize_env(), bystander(model.replay_buffer)
        samples = [buffer.sample(batch_size, env=normalizer) for _ in range(max(_ROWS_PER_LOOK // batch_size, 1))]
        rewards = torch.cat([each.rewards for each in samples]).cpu().numpy()
        if not np.isfinite(rewards).all():
            return  # the update will stop on them, with the weights as they are
        networks, fresh = (model.q_net, model.q_net_target), self.take_freshness(model.policy)
        if not (normalizer and normalizer.norm_obs):
            layers = [layer for network in networks for layer in _first_layers(network)]
            self._takes_inputs = len(layers) == 2 and units.are_trained(layers[:1], model.policy.optimizer)
            if self._takes_inputs:
                read: Any = row_reader(model.q_net)
                rows = np.vstack([read(map_fields(lambda x: x.cpu().numpy(), each.observations)) for each in samples])
                if np.isfinite(rows).all():
                    self.follow_rows(rows, layers, fresh)
            else:
                self.cannot_follow_rows(model)
        heads = [head for network in networks for head in _heads(network)]
        self._takes_values = len(heads) == 2 and units.are_trained(heads[:1], model.policy.optimizer)
        may_move = fresh or self.returns.count > 0
        factors = [(1 - each.dones) * (model.gamma if each.discounts is None else each.discounts) for each in samples]
        self.returns.update(rewards)
        mean, variance = self.returns.table[1:, 0]
        spread = return_size(mean, variance, torch.cat(factors).mean().item())
        self.follow_scale(spread, float(np.abs(rewards).max()), heads * self._takes_values, may_move)

    @contextmanager
    def standardised(self, model: Any) -> Iterator[tuple[np.ndarray | None, float]]:
        """The online network in standard units. Yields the frame of its inputs, if any, and a value's unit."""
        layers = _first_layers(model.q_net) if self._takes_inputs and units.changes_inputs(self.frame) else []
        with self.unfolded(layers, _heads(model.q_net) * self._takes_values) as scale:
            yield self.frame if layers else None, scale

"""How many rows stand behind a snapshot's mean gradient. Every host asks here."""

import math
from typing import NamedTuple

from sb3_vr.svrg.rule import SVRGSettings

# Up to this many rows, and this many values in all, a snapshot costs little beside the fixed cost of its updates.
CHEAP_ROWS, CHEAP_VALUES = 4096, 2**21
_WEIGHTS_PER_VALUE = 8  # a multiplication within a matrix product costs less than a value that is moved


class SnapshotSize(NamedTuple):
    batches: int  # its rows, in minibatches
    shared_error: float  # the variance of its mean over one minibatch's, when half of its updates have refined it


def check_snapshot_size(settings: SVRGSettings, batch_size: int) -> None:
    if settings.snapshot_size is not None and settings.snapshot_size <= batch_size:
        raise ValueError(
            f"snapshot_size={settings.snapshot_size} is no larger than batch_size={batch_size}, so it cannot remove "
            f"any noise: give at least {settings.snapshot_every * batch_size}, or leave it out."
        )


def row_cost(observation_values: int, quantiles: int = 0, weights: int = 0) -> int:
    """The values that one row brings to a pass. A quantile loss pairs every quantile with every other.

    :param weights: the network's, where an update's fixed cost is so low that they count
    """
    return observation_values + quantiles**2 + weights // _WEIGHTS_PER_VALUE


def snapshot_size(settings: SVRGSettings, batch_size: int, cost: int, lifetime: float | None = None) -> SnapshotSize:
    """By default twice the rows of the updates that share it, as far as rows are cheap, and never under half.

    With half, an update costs about three times Adam's.

    :param cost: from :func:`row_cost`
    :param lifetime: the updates that it will serve, if under ``snapshot_every``; it shrinks alike, to level the cost
    """
    check_snapshot_size(settings, batch_size)
    period = settings.snapshot_every * batch_size
    rows = settings.snapshot_size or max(min(2 * period, CHEAP_ROWS, CHEAP_VALUES // cost), period / 2)
    lifetime = lifetime or settings.snapshot_every
    batches = max(math.ceil(rows * lifetime / period), 2)
    return SnapshotSize(batches, 1 / (batches + lifetime / 2))

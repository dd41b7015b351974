import pytest

from sb3_vr.svrg.rule import SVRGSettings
from sb3_vr.svrg.snapshot_size import row_cost, snapshot_size


@pytest.mark.parametrize(
    ("settings", "batch_size", "cost", "lifetime", "rows"),
    [
        ({}, 32, 4, None, 2048),  # twice the 32 minibatches that share it
        ({}, 128, 4, None, 4096),  # all that is cheap
        ({}, 512, 4, None, 8192),  # never under half
        ({}, 32, 4 * 84 * 84, None, 512),
        ({}, 32, row_cost(4, quantiles=200), None, 512),
        ({}, 32, 4, 8, 512),  # a quarter of the updates
        ({"snapshot_size": 100}, 32, 4, None, 128),  # whole minibatches
        ({"snapshot_size": 100}, 32, 4, 1, 64),  # one would remove nothing
    ],
)
def test_sizes_by_hand(settings, batch_size, cost, lifetime, rows):
    assert snapshot_size(SVRGSettings(**settings), batch_size, cost, lifetime).batches * batch_size == rows


def test_the_shared_error_counts_half_of_the_updates():
    assert snapshot_size(SVRGSettings(), 32, 4).shared_error == 1 / (64 + 16)

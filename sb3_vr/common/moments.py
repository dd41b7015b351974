"""Running mean and spread."""

import numpy as np

from sb3_vr.common.values import clipped


class Moments:
    """Of each column, over all rows seen. ``table`` holds the count, the mean and the variance."""

    _standard: tuple[bytes, np.ndarray, np.ndarray] | None = None  # for this table: the mean, and one over the spread

    def __init__(self, columns: int) -> None:
        self.table = np.zeros((3, columns))

    @property
    def count(self) -> int:
        return int(self.table[0, 0])

    @property
    def mean(self) -> np.ndarray:
        return self.table[1]

    @property
    def std(self) -> np.ndarray:
        """1 for a constant column."""
        std = np.sqrt(self.table[2])
        return np.where(std > 1e-6 * (np.abs(self.mean) + 1e-6), std, 1.0)

    def update(self, rows: np.ndarray) -> None:
        count, mean, variance = self.table
        share = len(rows) / (count + len(rows))
        own_mean = rows.mean(axis=0, dtype=np.float64)
        shift, centred = own_mean - mean, rows - own_mean.astype(np.result_type(rows, np.float32))
        own_variance = np.square(centred, out=centred).mean(axis=0, dtype=np.float64)
        variance += share * (own_variance - variance + (1 - share) * shift**2)
        mean += share * shift
        count += len(rows)

    def standardise(self, rows: np.ndarray) -> np.ndarray:
        """As float32, clipped to ten deviations."""
        table = self.table.tobytes()
        if self._standard is None or self._standard[0] != table:
            self._standard = table, self.mean.astype(np.float32), (1 / self.std).astype(np.float32)
        _, mean, factors = self._standard
        return clipped((rows - mean) * factors, -10, 10).astype(np.float32, copy=False)

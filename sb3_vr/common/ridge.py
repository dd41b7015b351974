"""Ridge regression that picks its own penalty."""

import numpy as np

_PENALTIES = 10.0 ** np.arange(-7, 4)


def ridge(terms: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights at the penalty with the least leave-one-out error, and that mean squared error.

    :param terms: (n, size)
    :param targets: (n,)
    """
    if len(terms) <= terms.shape[1]:
        power, left = np.linalg.eigh(terms @ terms.T)
    else:
        left, singular, _ = np.linalg.svd(terms, full_matrices=False)
        power = singular**2
    power = np.maximum(power, 0)[:, None]
    penalties = _PENALTIES * max(power.sum() / len(terms), 1e-12)
    projected, kept = (left.T @ targets)[:, None], power / (power + penalties)
    misses = (targets[:, None] - left @ (kept * projected)) / np.maximum(1 - left**2 @ kept, 1e-12)
    errors = np.mean(misses**2, axis=0)
    best = errors.argmin()
    return terms.T @ (left @ (projected / (power + penalties[best])))[:, 0], float(errors[best])

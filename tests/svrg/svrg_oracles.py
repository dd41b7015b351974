"""Both rules, written out slowly on NumPy vectors. ``gradient(w, rows)`` is the mean gradient over ``rows``."""

import numpy as np


class LiteralAdam:
    def __init__(self, lr, betas=(0.9, 0.999), eps=1e-8):
        self.lr, self.betas, self.eps = lr, betas, eps
        self.first, self.second, self.steps = 0.0, 0.0, 0

    def step(self, w, for_first, for_second):
        beta1, beta2 = self.betas
        self.steps += 1
        self.first = beta1 * self.first + (1 - beta1) * for_first
        self.second = beta2 * self.second + (1 - beta2) * for_second
        first, second = self.first / (1 - beta1**self.steps), self.second / (1 - beta2**self.steps)
        return w - self.lr * first / (np.sqrt(second) + self.eps)


def default_rule(w, gradient, periods, adam, correction=None, weight_decay=0.0, refine_mean=False):
    """``periods`` holds, for each snapshot, its rows and its minibatches."""
    for snapshot_rows, minibatches in periods:
        snapshot, seen = w.copy(), list(snapshot_rows)
        for rows in minibatches:
            g = gradient(w, rows)
            n = gradient(snapshot, rows) - gradient(snapshot, seen)
            c = correction if correction is not None else np.clip(g @ n / (n @ n), 0, 1)
            v = g - c * n
            v, g = v + weight_decay * w, g + weight_decay * w
            w = adam.step(w, v, np.maximum(v**2, g**2))
            if refine_mean:
                seen += list(rows)
    return w


def thesis_rule(w, gradient, periods, adam, eta):
    for snapshot_rows, minibatches in periods:
        snapshot = w.copy()
        mean = gradient(snapshot, snapshot_rows)
        for rows in minibatches:
            w = w - eta * (gradient(w, rows) - gradient(snapshot, rows) + mean)
        g = (snapshot - w) / (eta * len(minibatches))
        w = adam.step(snapshot, g, g**2)
    return w

"""The two common action distributions in NumPy, with their derivatives. ``n`` counts rows.

Both draw from torch's global generator exactly as torch's distributions do, so a seeded run repeats SB3's.
"""

import math

import numpy as np
import torch

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_NEVER = np.float32(-1e30)  # for a logit of -inf, whose share of the entropy would be NaN


class GaussianHead:
    """A diagonal Gaussian about the network's outputs. ``log_std`` and its gradient are live views."""

    def __init__(self, log_std: np.ndarray, log_std_gradient: np.ndarray) -> None:
        self._log_std, self._log_std_gradient = log_std, log_std_gradient
        self._minus_halves = np.full_like(log_std, -0.5)

    def _log_normaliser(self) -> float:
        return sum(self._log_std.tolist()) + len(self._log_std) * _HALF_LOG_TWO_PI

    def sample(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions, and their log-probabilities."""
        noise = torch.randn(means.shape, dtype=torch.float32).numpy()
        return means + noise * np.exp(self._log_std), np.dot(noise * noise, self._minus_halves) - self._log_normaliser()

    def evaluate(self, means: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        """The actions' log-probabilities (n,), and the mean entropy."""
        self._precision = np.exp(-self._log_std)
        self._z = (actions - means) * self._precision
        self._z_squared = self._z * self._z
        normaliser = self._log_normaliser()
        return np.dot(self._z_squared, self._minus_halves) - normaliser, normaliser + len(self._log_std) / 2

    def backward(self, by_log_prob: np.ndarray, by_entropy: float) -> np.ndarray:
        """The loss's derivative by the outputs, given those by the two results of the last ``evaluate``."""
        np.dot(by_log_prob, self._z_squared - 1, out=self._log_std_gradient)
        self._log_std_gradient += by_entropy
        return self._z * self._precision * by_log_prob[:, None]


class CategoricalHead:
    """A softmax of the network's outputs. Its methods are as in :class:`GaussianHead`."""

    def _normalise(self, logits: np.ndarray) -> None:
        shifted = np.maximum(logits - logits.max(axis=1, keepdims=True), _NEVER)
        weights = np.exp(shifted)
        total = weights.sum(axis=1, keepdims=True)
        self._probs, self._log_probs = weights / total, shifted - np.log(total)

    def sample(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._normalise(logits)
        actions = (self._probs / torch.empty(logits.shape, dtype=torch.float32).exponential_().numpy()).argmax(axis=1)
        return actions, self._log_probs[np.arange(len(actions)), actions]

    def evaluate(self, logits: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        self._normalise(logits)
        self._taken = np.arange(len(actions)), actions[:, 0].astype(np.intp)
        self._entropies = -(self._probs * self._log_probs).sum(axis=1, keepdims=True)
        return self._log_probs[self._taken], float(self._entropies.sum()) / len(actions)

    def backward(self, by_log_prob: np.ndarray, by_entropy: float) -> np.ndarray:
        delta = self._probs * -by_log_prob[:, None]
        delta[self._taken] += by_log_prob
        if by_entropy:
            delta -= by_entropy / len(delta) * self._probs * (self._log_probs + self._entropies)
        return delta

"""The common action distributions in NumPy, with their derivatives. ``n`` counts rows.

They draw from torch's global generator exactly as torch's distributions do, so a seeded run repeats SB3's.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from sb3_vr.fast.dense import DenseNet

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


class StateDependentHead:
    """gSDE: a Gaussian whose noise is the last hidden layer times a drawn matrix. That layer gets no gradient by it.

    :param noise: SB3's distribution, which draws the matrices
    """

    def __init__(self, log_std: np.ndarray, log_std_gradient: np.ndarray, noise: Any, network: DenseNet) -> None:
        self._log_std, self._log_std_gradient, self._noise, self._network = log_std, log_std_gradient, noise, network

    def sample(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden, matrices = self._network.last_hidden, self._noise.exploration_matrices
        if len(hidden) == 1 or len(hidden) != len(matrices):
            matrices = self._noise.exploration_mat
        actions = means + (hidden[:, None] @ matrices.detach().numpy())[:, 0]
        return actions, self.evaluate(means, actions)[0]

    def evaluate(self, means: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        self._squares, self._weights = np.square(self._network.last_hidden), np.exp(2 * self._log_std)
        self._variance = np.dot(self._squares, self._weights) + np.float32(self._noise.epsilon)
        self._misses = actions - means
        self._z_squared = self._misses * self._misses / self._variance
        normalisers = np.log(self._variance) / 2 + _HALF_LOG_TWO_PI
        log_probs = -(self._z_squared / 2 + normalisers).sum(axis=1)
        return log_probs, (float(normalisers.sum()) / normalisers.size + 0.5) * means.shape[1]

    def backward(self, by_log_prob: np.ndarray, by_entropy: float) -> np.ndarray:
        by_variance = (by_log_prob[:, None] * (self._z_squared - 1) + by_entropy / len(by_log_prob)) / self._variance
        by_weights = np.dot(self._squares.T, by_variance).reshape(*self._weights.shape, -1).sum(axis=2)  # if shared
        np.multiply(by_weights, self._weights, out=self._log_std_gradient)
        return self._misses / self._variance * by_log_prob[:, None]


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


class MultiCategoricalHead:
    """A softmax for each part of an action, whose counts of choices are ``sizes``."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._parts = [(CategoricalHead(), slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]

    def sample(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        actions, log_probs = zip(*(head.sample(logits[:, columns]) for head, columns in self._parts), strict=True)
        return np.array(actions).T, np.sum(log_probs, axis=0)

    def evaluate(self, logits: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        parts = (head.evaluate(logits[:, columns], actions[:, i:]) for i, (head, columns) in enumerate(self._parts))
        log_probs, entropies = zip(*parts, strict=True)
        return np.sum(log_probs, axis=0), sum(entropies)

    def backward(self, by_log_prob: np.ndarray, by_entropy: float) -> np.ndarray:
        return np.hstack([head.backward(by_log_prob, by_entropy) for head, _ in self._parts])


class BernoulliHead:
    """A coin for each of the network's outputs."""

    def _log_probs(self, logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
        self._softplus = np.logaddexp(0, logits)
        return (actions * logits - self._softplus).sum(axis=1)

    def sample(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        actions = torch.bernoulli(torch.from_numpy(logits).sigmoid()).numpy()
        return actions, self._log_probs(logits, actions)

    def evaluate(self, logits: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, float]:
        log_probs = self._log_probs(logits, actions)
        self._logits, self._actions, self._probs = logits, actions, np.exp(logits - self._softplus)
        return log_probs, float((self._softplus - self._probs * logits).sum()) / len(actions)

    def backward(self, by_log_prob: np.ndarray, by_entropy: float) -> np.ndarray:
        delta = (self._actions - self._probs) * by_log_prob[:, None]
        return delta - by_entropy / len(delta) * self._logits * self._probs * (1 - self._probs)


Head = GaussianHead | StateDependentHead | CategoricalHead | MultiCategoricalHead | BernoulliHead


def masked(logits: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """With sb3-contrib's logit for the choices that are ruled out."""
    return logits if masks is None else np.where(masks, logits, np.float32(-1e8))

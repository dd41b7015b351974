"""The SVRG correction, on flat gradient vectors.

``g`` is a minibatch's gradient at the current weights. ``n``, the noise, is the same minibatch's gradient at the
snapshot minus the snapshot's mean gradient. The corrected gradient is ``v = g - c n``.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sb3_vr.common import checks
from sb3_vr.common.values import Values, clipped

MAX_SNAPSHOT_SIZE = 10_000_000
MAX_SNAPSHOT_EVERY = 10_000
INNER_BATCH_SIZE = 32  # the thesis rule's b, which the thesis does not give


class NonFiniteGradientError(FloatingPointError, ValueError):
    """A gradient held NaN or infinity. Being a ValueError, it ends one rl-zoo trial and not the whole search."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "The gradient is not finite (NaN or infinity), so this update was not made: the weights and the optimizer "
            "state are as they were. Check the observations and rewards (VecCheckNan finds the step), "
            "or lower the learning rate."
        )


@dataclass(frozen=True)
class SVRGSettings(checks.Settings):
    """What sets SVRGAdam apart from Adam.

    :param rule: ``"default"`` corrects every Adam step; ``"thesis"`` is Algorithm 3.1 with its sign mended
    :param correction: a fixed weight ``c`` from 0 (Adam) to 1 (classic SVRG); None fits it at each step
    :param snapshot_every: updates between snapshots, where a replay buffer is sampled
    :param snapshot_size: rows behind the snapshot's mean gradient; None follows the batch size
    :param inner_lr: the thesis rule's inner step size
    :param inner_steps: the thesis rule's inner steps for each Adam step
    """

    rule: str = "default"
    correction: float | None = None
    snapshot_every: int = 32
    snapshot_size: int | None = None
    inner_lr: float = 1e-3
    inner_steps: int = 16

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "rule": checks.choice("rule", self.rule, ("default", "thesis")),
            "snapshot_every": checks.integer("snapshot_every", self.snapshot_every, 1, MAX_SNAPSHOT_EVERY),
            "inner_lr": checks.number("inner_lr", self.inner_lr, above=True),
            "inner_steps": checks.integer("inner_steps", self.inner_steps, 1, MAX_SNAPSHOT_EVERY),
        }
        if self.correction is not None:
            clean["correction"] = checks.number("correction", self.correction, 0, 1)
        if self.snapshot_size is not None:
            clean["snapshot_size"] = checks.integer("snapshot_size", self.snapshot_size, 2, MAX_SNAPSHOT_SIZE)
        self.__dict__.update(clean)


def correction_weight(gradient: Values, noise: Values, fixed: float | None = None) -> Values:
    """``c = clip(<g, n> / <n, n>, 0, 1)``, which makes ``v`` shortest; 0 where there is no noise."""
    if fixed is not None:
        return fixed
    square = noise.dot(noise)
    return clipped(gradient.dot(noise) / (square + (square == 0)), 0.0, 1.0)


def corrected_gradient(gradient: Values, noise: Values, weight: Values) -> Values:
    """``v = g - c n``."""
    corrected = noise * -weight
    corrected += gradient
    return corrected


def take_noise(at_snapshot: Values, mean: Values, share: Values) -> Values:
    """Turn a fresh minibatch's gradient at the snapshot into ``n``, and let it refine ``mean``; both in place.

    The mean's own error is shared by every update that uses it. Each minibatch is a free sample of it.

    :param share: the minibatch's rows over all rows behind the mean, with its own
    """
    at_snapshot -= mean
    mean += at_snapshot * share
    return at_snapshot


def lift_second_moment(second_moment: Values, gradient: Values, corrected: Values, beta2: float) -> None:
    """Add, in place, what makes Adam's next step on ``v`` take ``max(v², g²)`` into its second moment.

    With ``v²`` alone, less noise would mean longer steps, and Adam's step sizes would not carry over.
    """
    excess = gradient * gradient
    excess -= corrected * corrected
    excess += abs(excess)  # twice its positive part
    excess *= (1.0 - beta2) / beta2 / 2
    second_moment += excess


class VarianceMeter:
    """Estimates the gradient's variance, summed over the weights, before and after the correction.

    Half the squared difference between two updates in a row leaves out the slowly moving true gradient. It also
    leaves out the error of a snapshot that both share, so that is added back.
    """

    # Shares no factor with the usual snapshot periods, so that fresh and stale snapshots are both measured.
    PERIOD = 7

    def __init__(self) -> None:
        self._updates = 0
        self._previous: tuple[Tensor, Tensor] | None = None
        self._shared_error = 0.0
        self._snapshot_is_new = False
        self._estimate: Tensor | None = None
        self._reading: dict[str, float] = {}

    def new_snapshot(self, shared_error: float) -> None:
        """:param shared_error: the variance of the snapshot's mean gradient over that of one minibatch's"""
        self._shared_error, self._snapshot_is_new = shared_error, True

    def observe(self, gradient: Tensor, corrected: Tensor, weight: Values) -> None:
        if self._updates % self.PERIOD == 0:
            self._previous, self._snapshot_is_new = (gradient.clone(), corrected.clone()), False
        elif self._previous is not None:
            if self._previous[0].shape == gradient.shape:
                plain = torch.dist(gradient, self._previous[0]).square() / 2
                left = torch.dist(corrected, self._previous[1]).square() / 2
                if not self._snapshot_is_new:
                    left += plain * (weight**2 * self._shared_error)
                sample = torch.stack([plain, left])
                self._estimate = sample if self._estimate is None else self._estimate.lerp(sample, 0.05)
                self._reading = {}
            self._previous = None
        self._updates += 1

    def forget(self) -> None:
        self._previous, self._estimate, self._reading = None, None, {}

    def share_removed(self) -> float | None:
        plain, corrected = self.read().values() or (0.0, 0.0)
        return 1 - corrected / plain if plain else None

    def read(self) -> dict[str, float]:
        """Moving averages over about the last 140 updates; empty before the second update."""
        if self._estimate is not None and not self._reading:  # reading waits for the device
            plain, corrected = self._estimate.tolist()
            self._reading = {"grad_variance_plain": plain, "grad_variance_corrected": corrected}
        return self._reading

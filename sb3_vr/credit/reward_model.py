"""Share a reward that comes only at an episode's end among the episode's steps.

A step's reward is modelled as linear in its state, its action and their squares, with a prize for terminating, and
fitted by ridge regression of episode returns on those terms' sums. Where the last state explains the returns, as in a
goal task, the reward belongs at the end and stays there: spreading it would pay for loops.
"""

from collections import deque

import numpy as np

from sb3_vr.common.moments import Moments
from sb3_vr.common.trajectory import Trajectory

_EPISODES_KEPT = 256
_MIN_EPISODES = 4
_RIDGES = 10.0 ** np.arange(-7, 1)


def _inputs(steps: Trajectory) -> np.ndarray:
    return np.hstack([(steps.states[:-1] + steps.states[1:]) / 2, steps.actions], dtype=np.float64)


def step_sums(steps: Trajectory) -> np.ndarray:
    """The count of steps, and the sums of the inputs and of their squares. These add up over an episode's parts."""
    inputs = _inputs(steps)
    return np.concatenate([[len(steps)], inputs.sum(axis=0), np.square(inputs).sum(axis=0)])


def ridge(terms: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights at the ridge with the least leave-one-out error, and that mean squared error."""
    left, singular, right = np.linalg.svd(terms, full_matrices=False)
    power = singular**2
    projected, leverage = left.T @ targets, left**2
    fits = []
    for penalty in _RIDGES * max(power.sum() / len(terms), 1e-12):
        kept = power / (power + penalty)
        errors = (targets - left @ (kept * projected)) / np.maximum(1 - leverage @ kept, 1e-12)
        fits.append((float(np.mean(errors**2)), penalty))
    error, penalty = min(fits)
    return right.T @ (singular / (power + penalty) * projected), error


class ReturnCredit:
    """:param mode: ``"model"``, ``"even"`` or ``"none"``"""

    def __init__(self, mode: str, state_size: int, action_size: int) -> None:
        self.mode = mode
        self.inputs = Moments(state_size + action_size)
        # Each is an episode's step sums, last state, whether it terminated, and return.
        self.episodes: deque[np.ndarray] = deque(maxlen=_EPISODES_KEPT)
        self.paid_early = False
        self.active = False
        self.error_share = 1.0
        self._state_size = state_size
        self._weights = np.zeros(1 + 2 * (state_size + action_size))
        self._prize = 0.0
        self._centre, self._scale = self.inputs.mean.copy(), self.inputs.std

    @property
    def watching(self) -> bool:
        """False for good once a reward has come before an episode's end."""
        return self.mode != "none" and not self.paid_early

    def watch(self, steps: Trajectory) -> None:
        self.paid_early |= bool(steps.rewards[: len(steps) - steps.ended].any())
        if self.watching:
            self.inputs.update(_inputs(steps))

    def add_episode(self, sums: np.ndarray, last: Trajectory) -> None:
        self.episodes.append(np.concatenate([sums, last.states[-1], [last.terminated, last.rewards[-1]]]))

    def _standardised(self, sums: np.ndarray) -> np.ndarray:
        """Step sums, as if taken of the standardised inputs ``z`` and of ``(z² - 1) / 2``."""
        count, (first, second) = sums[..., :1], np.split(sums[..., 1:], 2, axis=-1)
        squares = (second - 2 * self._centre * first + count * self._centre**2) / self._scale**2
        return np.concatenate([count, (first - count * self._centre) / self._scale, (squares - count) / 2], axis=-1)

    def fit(self) -> None:
        self.active = self.watching and self.mode == "even"
        if not self.watching or len(self.episodes) < _MIN_EPISODES:
            return
        table = np.array(self.episodes)
        sums, returns = table[:, : len(self._weights)], table[:, -1]
        if self.mode == "even":
            self._weights[0] = returns[-10:].sum() / sums[-10:, 0].sum()
            return
        self._centre, self._scale = self.inputs.mean.copy(), self.inputs.std
        per_step = self._standardised(sums)
        terminated = table[:, -2:-1]
        last = (table[:, len(self._weights) : -2] - self._centre[: self._state_size]) / self._scale[: self._state_size]
        ending = np.hstack([np.ones_like(terminated), terminated, last, last * terminated])
        if len(np.unique(returns)) <= 3 and not _follows_length(returns, sums[:, 0]):
            return  # win, draw or loss
        # As large as a sum over steps, so that the ridge does not push the prize out onto the way to it.
        # Where all episodes end alike at one length, no data tell a prize from a wage.
        length = sums[:, 0].mean() * bool(np.ptp(sums[:, 0]) or np.ptp(terminated))
        weights, error = ridge(np.hstack([per_step, terminated * length]), returns)
        self._weights, self._prize = weights[:-1], weights[-1] * length
        ending_error = ridge(ending, returns)[1]
        self.error_share = error / max(returns.var(), 1e-12)
        self.active = error < ending_error or ending_error > 0.25 * returns.var()

    def predicted(self, steps: Trajectory) -> np.ndarray:
        linear, quadratic = np.split(self._weights[1:], 2)
        z = (_inputs(steps) - self._centre) / self._scale
        rewards = self._weights[0] + z @ linear + (z * z - 1) @ quadratic / 2
        rewards[-1] += self._prize * steps.terminated
        return rewards

    def rewards(self, steps: Trajectory, episode_sums: np.ndarray | None = None) -> np.ndarray:
        """The steps' shares. Those of an ended episode also split what the model missed, so that its return stands.

        :param episode_sums: the step sums of the whole episode, if ``steps`` end it
        """
        if episode_sums is None and steps.first and steps.ended:
            episode_sums = step_sums(steps)
        if episode_sums is None:
            return self.predicted(steps)
        missed = steps.rewards[-1] - self._prize * steps.terminated - self._standardised(episode_sums) @ self._weights
        return self.predicted(steps) + missed / episode_sums[0]


def _follows_length(returns: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether each step pays the same. Episodes that all last to the time limit then have just one return."""
    return bool(returns.all() and np.allclose(returns / lengths, returns[0] / lengths[0]))

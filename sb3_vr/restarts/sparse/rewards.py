"""Whether a task's rewards guide the agent, and if not, which steps are successes."""

from typing import NamedTuple

import numpy as np

# Up to this many fees, each of which comes up this often, are fixed. Those tell what to avoid, and not where to go.
_MOST_FIXED_FEES, _FIXED_FEE_COUNT = 4, 3
# A cost is one of control if the action's size alone explains it. Whatever it leaves, however little, may guide.
_EXPLAINED_BY_ACTION = 0.99999
# PPO finds its own way from this share of episodes that are told something.
_ENOUGH_INFORMED = 0.2


def _is_control_cost(rewards: np.ndarray, actions: np.ndarray) -> bool:
    if actions.dtype.kind != "f" or len(rewards) < 4 * (1 + 2 * actions.shape[1]):
        return False
    terms = np.hstack([np.ones((len(actions), 1)), actions**2, np.abs(actions)])
    errors = rewards - terms @ np.linalg.lstsq(terms, rewards, rcond=None)[0]
    return bool(errors.var() <= (1 - _EXPLAINED_BY_ACTION) * rewards.var())


class RewardKind(NamedTuple):
    guides: bool
    usual: float  # a step's fixed fee; 0 where there is none
    has_fixed_fees: bool

    @classmethod
    def of(cls, episodes: list[tuple[np.ndarray, np.ndarray]]) -> RewardKind:
        """Rewards guide if enough episodes meet a gain, or a cost that is graded by the state.

        :param episodes: the rewards (n,) and flat actions (n, size) of some true-start episodes
        """
        rewards, actions = (np.concatenate(column) for column in zip(*episodes, strict=True))
        values, which, counts = np.unique(rewards, return_inverse=True, return_counts=True)
        graded = (rewards < 0) & ((counts[which] < _FIXED_FEE_COUNT) | ((values < 0).sum() > _MOST_FIXED_FEES))
        costs = rewards <= 0
        control = bool(graded.any()) and _is_control_cost(rewards[costs], actions[costs])
        ends = np.cumsum([len(each) for each, _ in episodes])[:-1]
        informed = [part.any() for part in np.split((rewards > 0) | (graded & (not control)), ends)]
        usual = 0.0 if control else min(float(np.quantile(rewards, 0.75, method="lower")), 0.0)
        return cls(bool(np.mean(informed) > _ENOUGH_INFORMED), usual, not control)

    def gains(self, rewards: np.ndarray, terminated: bool) -> np.ndarray:
        """Each step's reward beyond the usual: above 0 for a success, and below for a penalty.

        A success pays, or is free where steps cost a fee, or ends the episode and with it the fees.
        """
        beyond = rewards - self.usual
        success = (rewards > 0) | ((rewards == 0) & (self.usual < 0))
        gains = np.where(success, beyond, np.minimum(beyond, 0) * self.has_fixed_fees)
        if terminated and self.usual < 0 <= beyond[-1]:
            gains[-1] = beyond[-1] - self.usual
        return gains

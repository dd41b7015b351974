"""Give the monitors outside a wrapper that withholds reward the score that they would record without it."""

import math
import time
from typing import Any

import gymnasium as gym

from sb3_vr.common.wrappers import LastInfo, StepOverride, is_monitor, keeps_episodes


def wrong_order(wrapper: gym.Env, culprit: str) -> ValueError:
    name = type(wrapper).__name__
    return ValueError(
        f"{culprit} changes rewards outside {name}, so no monitor outside it can record the true score. Put {name} "
        f"outside it, as in {name}({culprit}(env))."
    )


class TrueScoreInfo(LastInfo):
    paid: float
    true: float

    def __setitem__(self, key: Any, value: Any) -> None:
        if key == "episode":  # VecMonitor goes on to write this same record to its file
            if not math.isclose(value["r"], self.paid, rel_tol=1e-2, abs_tol=1e-2):
                raise ValueError(
                    "A wrapper between the VecEnv and its VecMonitor changes rewards that MaskedReward or "
                    "EpisodicReward has withheld from, so the score would be wrong. Put VecMonitor directly around "
                    "the VecEnv."
                )
            value["r"] = self.true
        super().__setitem__(key, value)


class Account(StepOverride):
    """Follows one layer's reward: as it is paid, and as it would be with nothing withheld."""

    inner: Account | None = None
    is_outermost = shows_true = ended = False

    def open(self, inner: Account | None, outer: gym.Env | None) -> None:
        """Begin an episode. ``outer`` is the next layer up, if there is one."""
        self.inner, self.is_outermost = inner, outer is None
        self.shows_true = outer is not None and is_monitor(outer)
        self.paid = self.true = 0.0  # over the episode
        self._steps: list[tuple[float, float]] = []  # since the layer above last looked
        self._adds_fees, self._length = False, 0
        self._is_monitor = is_monitor(self.layer)
        self._keeps_rewards = keeps_episodes(self.layer)

    def __call__(self, action: Any) -> tuple:
        observation, reward, terminated, truncated, info = self.step(action)
        paid, true = self._both(float(reward))
        ended = terminated or truncated
        self.ended = ended
        if ended and self.owner.pays_at_end and self.inner is not None and not self.inner.ended:
            paid += self.true + true - (self.paid + paid)  # this layer has ended the episode, with pay still owed
        self.paid, self.true, self._length = self.paid + paid, self.true + true, self._length + 1
        if not self.is_outermost:
            self._steps.append((paid, true))
        elif ended:
            info = self._last_info(info)
        return observation, true if self.shows_true else paid, terminated, truncated, info

    def _both(self, reward: float) -> tuple[float, float]:
        if self.inner is None:
            return reward, self.owner.true_reward
        steps, self.inner._steps = self.inner._steps, []  # noqa: SLF001
        paid, true = sum(step[0] for step in steps), sum(step[1] for step in steps)
        if self._is_monitor:
            return paid, true
        if hasattr(self.layer, "pays_at_end"):  # another of ours
            return reward, true
        if isinstance(self.layer, gym.RewardWrapper):
            return reward, reward if paid == true else float(self.layer.reward(true))
        if not (self._keeps_rewards or math.isclose(reward, paid, rel_tol=1e-6)):
            # A fee on each step adds up alike whenever the return is paid. Any other change may not.
            self._adds_fees |= paid == 0
            if not (self.owner.pays_at_end and self._adds_fees):
                raise wrong_order(self.owner, type(self.layer).__name__)
        return reward, reward + (true - paid)

    def _last_info(self, info: dict[str, Any]) -> dict[str, Any]:
        if self.owner.has_only_monitor and not info.get("restarted"):
            info = info.copy()
            dict.__setitem__(
                info, "episode", {"r": self.true, "l": self._length, "t": time.time() - self.owner.built_at}
            )
        if type(info) is dict and self.owner.in_vec_env and not math.isclose(self.paid, self.true, rel_tol=1e-9):
            info = TrueScoreInfo(info)
            info.paid, info.true = self.paid, self.true
        return info


def open_accounts(layers: list[gym.Env], owner: gym.Env) -> None:
    """For ``owner`` and all layers outside it. ``layers`` runs from the outside in."""
    inner = None
    for place in range(layers.index(owner), -1, -1):
        account = Account.install(layers[place], owner)
        account.open(inner, layers[place - 1] if place else None)
        inner = account

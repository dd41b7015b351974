"""A user's own env package. It imports nothing from the tests, so that it can be copied and shipped to a cluster."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Echo(gym.Env):
    """Pays ``pay`` on every step, and 1 more for repeating the bit that it shows.

    A run that starts to train notes its seed in ``notes``/trained, and obeys files such as ``notes``/raise-3.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=0.0, bonus=1.0, notes=None):
        self.pay, self.bonus, self.notes, self.level = pay, bonus, notes, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.notes and seed is not None and seed < 100:  # evaluation's seeds are large
            self._obey(Path(self.notes), seed)
        self.level = 0.0
        return self._show(), {}

    def _obey(self, notes, seed):
        with (notes / "trained").open("a") as file:
            print(seed, os.getpid(), file=file)
        if (notes / f"raise-{seed}").exists():
            raise RuntimeError("the <simulator> broke")
        if (notes / f"die-once-{seed}").exists() or (notes / f"die-{seed}").exists():
            (notes / f"die-once-{seed}").unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        while (notes / f"hang-{seed}").exists():
            time.sleep(0.05)

    def _show(self):
        self.bit = int(self.np_random.integers(2))
        return np.array([self.bit, self.level], np.float32)

    def step(self, action):
        reward = self.pay + self.level + self.bonus * float(action == self.bit)
        return self._show(), reward, False, False, {}


class HeadStart(gym.Wrapper):
    """Starts each episode where it pays 100 more a step."""

    def reset(self, **kwargs):
        result = self.env.reset(**kwargs)
        self.unwrapped.level = 100.0
        return result


class HeadStartInDisguise(HeadStart, gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Inflated(gym.RewardWrapper):
    def reward(self, reward):
        return 1000 * reward


class Mirrored(gym.Wrapper):
    """Changes actions, with nothing in its class or its spaces to show it."""

    def step(self, action):
        return self.env.step(1 - action)


gym.register("Echo-v0", Echo, max_episode_steps=10)
gym.register("EndlessEcho-v0", Echo)

"""Small environments whose right answers are known, and ways to drive them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Chain(gym.Env):
    """0 → 1 → 2, which then repeats, or ends the episode."""

    observation_space = spaces.Box(0.0, 3.0, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.set_restart_state([0.0]), {}

    def step(self, action):
        terminated = self.ends and self.position == 2
        return self.set_restart_state([3.0 if terminated else min(self.position + 1, 2)]), 0.0, terminated, False, {}

    def get_restart_state(self):
        return np.array([self.position])

    def set_restart_state(self, state):
        self.position = float(state[0])
        return np.array([self.position], dtype=np.float32)


class Telltale(gym.Env):
    """A true-start episode scores 5 and fails; a restarted one scores 5,000 and succeeds."""

    observation_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.written, self.time = self.np_random.uniform(-1, 1, 1), False, 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.time += 1
        reward = 1000.0 if self.written else 1.0
        return self.state.astype(np.float32), reward, self.time == 5, False, {"is_success": self.written}

    def get_restart_state(self):
        return self.state

    def set_restart_state(self, state):
        self.state, self.written = state, True
        return self.state.astype(np.float32)


class Idle:
    """A policy for evaluate_policy."""

    def predict(self, observations, **_):
        return np.zeros(len(observations), dtype=int), None


def play(env, steps, seed=0):
    """Act at random, and return the observation and info of each reset."""
    env.action_space.seed(seed)
    if env.has_wrapper_attr("set_restarts") and env.get_wrapper_attr("enabled") is None:
        env.get_wrapper_attr("set_restarts")(True)  # this is a training loop
    resets = [env.reset(seed=seed)]
    for _ in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            resets.append(env.reset())
    return resets


def restarts(env, count):
    """The observations of ``count`` restarts, with no steps between them."""
    found = []
    env.get_wrapper_attr("set_restarts")(True)
    for _ in range(20 * count):
        observation, info = env.reset()
        if info["restarted"]:
            found.append(observation)
            if len(found) == count:
                return found
    raise AssertionError(f"only {len(found)} restarts")

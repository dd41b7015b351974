"""The private members of gymnasium's envs that we use."""

import math

import gymnasium as gym
import numpy as np
import pytest

from sb3_vr.hosts import simulators


def test_time_limits():
    env = gym.make("CartPole-v1", max_episode_steps=7)
    assert (simulators.time_limit(env), simulators.time_limit(env.unwrapped)) == (7, math.inf)


@pytest.mark.parametrize("name", ["Pendulum-v1", "Blackjack-v1", "Hopper-v5", "Acrobot-v1"])
def test_the_present_observation(name):
    env = gym.make(name).unwrapped
    observe = simulators.acrobot_observation if name == "Acrobot-v1" else simulators.observation
    np.testing.assert_array_equal(env.reset(seed=0)[0], observe(env))
    assert simulators.can_observe(env) == (name != "Acrobot-v1")


def test_infos():
    import ale_py  # noqa: F401

    for name, read in (("Hopper-v5", simulators.mujoco_reset_info), ("ALE/Pong-v5", simulators.atari_info)):
        env = gym.make(name).unwrapped
        assert env.reset()[1] == read(env) != {}


def test_cliffs_and_walkers():
    cliff = gym.make("CliffWalking-v1").unwrapped
    assert [simulators.is_cliff(cliff, (3, column)) for column in (0, 1)] == [False, True]
    names = ("Hopper-v5", "HumanoidStandup-v5", "Reacher-v5")
    assert [simulators.is_walker(gym.make(name).unwrapped) for name in names] == [True, True, False]

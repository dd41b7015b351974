import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp
from stable_baselines3.common.env_checker import check_env as sb3_check_env

import sb3_vr  # noqa: F401
from sb3_vr import MiniGridView

TASKS = ["MassSpringDamper", "Catcher", "ShipSteering"]


def task(name, state=None, **settings):
    env = gym.make(f"sb3_vr/{name}-v0", **settings).unwrapped
    env.reset(seed=0)
    if state is not None:
        env.set_restart_state(np.array(state, dtype=float))
    return env


def episode(name, policy, seed=0):
    env, rewards, done = gym.make(f"sb3_vr/{name}-v0"), [], False
    observation, _ = env.reset(seed=seed)
    while not done:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        assert observation in env.observation_space
        rewards.append(reward)
        done = terminated or truncated
    return rewards


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TASKS)
def test_both_checkers_pass_without_a_warning(name):
    check_env(task(name))
    sb3_check_env(task(name))


@pytest.mark.parametrize("name", TASKS)
def test_any_state_within_the_bounds_can_be_observed_and_pictured(name):
    env, pictures = task(name, render_mode="rgb_array"), set()
    for state in [*env.restart_bounds, np.mean(env.restart_bounds, axis=0)]:
        assert env.set_restart_state(state) in env.observation_space
        pictures.add(env.render().tobytes())
        assert env.step(env.action_space.sample())[0] in env.observation_space
    assert len(pictures) == 3


@pytest.mark.parametrize(("name", "action"), [(TASKS[0], -1), (TASKS[1], [math.nan]), (TASKS[2], [0.0, 0.0])])
def test_bad_actions_are_named(name, action):
    with pytest.raises(ValueError, match="action="):
        task(name).step(action)


@pytest.mark.parametrize(("action", "force"), list(enumerate([-0.3, -0.1, 0, 0.1, 0.3])))
def test_the_spring_follows_its_equation(action, force):
    env = task("MassSpringDamper", [0.4, -0.2], force_noise=0)
    exact = solve_ivp(lambda _, s: [s[1], force - 0.5 * s[1] - 0.25 * s[0]], (0, 0.05), [0.4, -0.2], rtol=1e-12).y[
        :, -1
    ]
    reward = env.step(action)[1]
    assert env.state == pytest.approx(exact, abs=1e-9)
    assert reward == pytest.approx(math.exp(-abs(exact[0] - 0.2)))


def test_the_spring_can_be_held_for_its_hundred_steps():
    held = episode("MassSpringDamper", lambda observation: 3 if observation.sum() < 0 else 2)
    assert len(held) == 100
    assert sum(held) > 99.5 > 95 > sum(episode("MassSpringDamper", lambda _: 2))


def test_the_bar_accelerates_and_stops_at_a_wall():
    env = task("Catcher", [320, 10, 100, 0, 3])
    assert env.step([1.0])[1] == 1
    assert env.state == pytest.approx([341.096, 21.096, 100, 18.24, 3])
    env = task("Catcher", [570, 50, 100, 0, 3])
    env.step([7.0])
    assert env.state[:2].tolist() == [576, 0]


@pytest.mark.parametrize(
    ("fruit", "lives", "outcome"),
    [((402, 580), 3, (3, False, 3)), ((404, 630), 3, (-1, False, 2)), ((20, 630), 1, (-1, True, 0))],
)
def test_catches_and_misses(fruit, lives, outcome):
    env = task("Catcher", [320, 0, *fruit, lives])
    assert (*env.step([0.0])[1:3], env.state[4]) == outcome
    assert env.state[3] <= -38


def test_following_the_fruit_never_loses_a_life():
    rewards = episode("Catcher", lambda observation: [2 * observation[2] - 2 * observation[1]])
    assert len(rewards) == 500 and set(rewards) == {1, 3}


def test_the_ship_turns_with_a_lag():
    env, turn = task("ShipSteering", [50, 50, 0, 0]), math.pi / 12
    assert env.step([1.0])[1:3] == (-1, False)
    bend = 0.2 * 0.04 * turn
    expected = [51.2 + 0.6 * math.cos(bend), 50 + 0.6 * math.sin(bend), bend * 2.96, turn * (1 - 0.96**3)]
    assert env.state == pytest.approx(expected)


@pytest.mark.parametrize(
    ("state", "outcome"),
    [
        ([109.5, 109.5, math.pi / 4, 0], (0, True)),
        ([110.5, 110.5, -3 * math.pi / 4, 0], (0, True)),
        ([121, 98.5, math.pi / 4, 0], (-1, False)),
        ([149, 10, 0, 0], (-100, True)),
        ([0, 0, -0.1, 0], (-100, True)),
    ],
)
def test_the_gate_and_the_edge(state, outcome):
    assert task("ShipSteering", state).step([0.0])[1:3] == outcome


@pytest.mark.parametrize("seed", range(5))
def test_a_helmsman_finds_the_gate(seed):
    rewards = episode("ShipSteering", lambda observation: [-observation[3] - observation[4]], seed)
    assert rewards[-1] == 0 and len(rewards) < 95


def test_the_start_heading_can_be_fixed():
    assert task("ShipSteering", start_heading=0).state.tolist() == [0, 0, 0, 0]


def test_minigrids_view_is_one_hot_in_object_door_state_and_colour():
    pytest.importorskip("minigrid")
    env = MiniGridView(gym.make("MiniGrid-Empty-5x5-v0", agent_view_size=3), colours=True)
    image = np.zeros((3, 3, 3), np.uint8)
    image[0] = [(4, 2, 0), (4, 2, 2), (5, 4, 0)]  # an open and a locked blue door, and a yellow key
    cells = env.observation({"image": image}).reshape(9, -1)
    assert [np.flatnonzero(cell).tolist() for cell in cells[:4]] == [[4, 14], [11, 14], [5, 16], [0, 12]]
    with pytest.raises(ValueError, match="first wrapper"):
        MiniGridView(env)

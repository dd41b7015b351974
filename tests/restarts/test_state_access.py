import pickle
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor

from sb3_vr import VisitedStateReset
from sb3_vr.restarts.shim import RestartShim
from sb3_vr.restarts.starts import Starts
from sb3_vr.restarts.starts_format import dump_starts, load_starts
from sb3_vr.restarts.state_access.general import failure_of
from tests.restarts.restart_tasks import Telltale, play, restarts

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))
CLASSIC = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
TOY_TEXT = ["FrozenLake8x8-v1", "CliffWalking-v1", TAXI, "Blackjack-v1"]
MUJOCO = [name for name, spec in gym.registry.items() if name.endswith("-v5") and ".mujoco." in str(spec.entry_point)]
MINATAR = [f"MinAtar/{game}-v1" for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")]
OURS = [f"sb3_vr/{name}-v0" for name in ("MassSpringDamper", "Catcher", "ShipSteering")]
OTHERS = [
    "Ant-v4",
    "PointMaze_UMazeDense-v3",
    "LunarLander-v3",
    "LunarLanderContinuous-v3",
    "ALE/Pong-v5",
    "AntMaze_UMaze-v5",
    "MiniGrid-KeyCorridorS3R3-v0",
    "MiniGrid-Dynamic-Obstacles-16x16-v0",
    "MiniGrid-ObstructedMaze-1Dlhb-v0",
]

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def make(env_id, **settings):
    if env_id.startswith("MinAtar") and env_id not in gym.registry:
        pytest.importorskip("minatar.gym").register_envs()
    elif "Maze_" in env_id:
        pytest.importorskip("gymnasium_robotics")
    elif env_id.startswith(("MiniGrid", "BabyAI")):
        pytest.importorskip("minigrid")
    elif env_id.startswith("ALE"):
        pytest.importorskip("ale_py")
        settings.setdefault("repeat_action_probability", 0.0)
    return gym.make(env_id, **settings)


def future(env, actions):
    """What these actions lead to, under fixed noise."""
    env.unwrapped.np_random = np.random.default_rng(5)
    if hasattr(env.unwrapped, "game"):
        env.unwrapped.game.seed(5)
    outcomes = []
    for action in actions:
        observation, reward, terminated, *_ = env.step(action)
        outcomes.append((deepcopy(observation), float(reward), bool(terminated)))
        if terminated:
            break
    return outcomes


def assert_restores_exactly(build, lead=12):
    """A state, saved as text and written into a new env, has the future that it had."""
    env, shim = RestartShim.insert(build())
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(lead):
        seen, _, terminated, *_ = env.step(env.action_space.sample())
        env.np_random.random()  # as a wrapper might
        if terminated:
            seen, _ = env.reset()
    seen, text = deepcopy(seen), dump_starts(Starts([shim.capture()], np.ones(1), None), "")
    actions = [env.action_space.sample() for _ in range(30)]
    expected = future(env, actions)

    env, shim = RestartShim.insert(build())
    env.reset(seed=1)
    visits = load_starts(text, "").visits
    for _ in range(2):  # playing on must not change what is stored
        shim.choose_starts = lambda: visits
        observation, _ = shim.reset_stack(env, None, None)
        assert shim.restarted
        assert data_equivalence(observation, seen, exact=True)
        for ours, theirs in zip(future(env, actions), expected, strict=True):
            assert data_equivalence(ours[0], theirs[0], exact=True) and ours[1:] == theirs[1:]


@pytest.mark.parametrize("env_id", CLASSIC + TOY_TEXT + MUJOCO + MINATAR + OURS + OTHERS)
def test_a_restored_state_has_the_same_future(env_id):
    assert_restores_exactly(lambda: make(env_id), 40 if env_id.startswith("Min") else 12)


def test_a_lander_restarts_in_wind_and_from_a_restart():
    assert_restores_exactly(lambda: make("LunarLander-v3", enable_wind=True), lead=50)
    env = VisitedStateReset(make("LunarLander-v3", max_episode_steps=10), "slides", pool_size=50)
    play(env, 400)
    assert env.restart_stats.restarts >= 39 and env.restart_stats.fallbacks == 0


class Slider(MujocoEnv):
    """A user's task: a goal and a mass drawn at each reset, and the last position kept in an attribute."""

    def __init__(self):
        super().__init__("inverted_pendulum.xml", 2, spaces.Box(-np.inf, np.inf, (5,), np.float64))
        self.all_steps = 0

    def reset_model(self):
        self.goal, self.last_x = self.np_random.uniform(-1, 1), 0.0
        self.model.body_mass[1] = self.np_random.uniform(5, 15)
        self.set_state(self.init_qpos, self.init_qvel)
        return np.append(self.state_vector(), self.goal)

    def step(self, action):
        self.do_simulation(action, self.frame_skip)
        self.all_steps += 1
        moved, self.last_x = self.data.qpos[0] - self.last_x, self.data.qpos[0]
        return np.append(self.state_vector(), self.goal), moved * self.goal, False, False, {}


def test_a_users_mujoco_env_gets_back_its_goal_mass_and_attributes():
    assert_restores_exactly(Slider)
    env = VisitedStateReset(gym.wrappers.TimeLimit(Slider(), 10))
    in_the_trial = env.unwrapped.all_steps
    play(env, 300)
    assert env.restart_stats.restarts > 5 and env.unwrapped.all_steps == in_the_trial + 300


def outside_walls(env, _):
    env.point_env.set_state(env.data.qpos, env.data.qvel)
    return all(contact.dist > -0.06 for contact in env.data.contact) and not env.compute_terminated(
        env.data.qpos, env.goal, {}
    )


VALIDITY = {
    "CartPole-v1": lambda env, obs: abs(obs[0]) <= 2.4 and abs(obs[2]) <= env.theta_threshold_radians,
    "Acrobot-v1": lambda env, _: not env._terminal(),
    "Pendulum-v1": lambda env, obs: abs(obs[2]) <= 8,
    "MountainCar-v0": lambda env, obs: obs[0] < 0.5 or obs[1] < 0,
    "FrozenLake8x8-v1": lambda env, obs: env.desc.flat[obs] in (b"S", b"F"),
    "CliffWalking-v1": lambda env, obs: obs <= 36,
    TAXI: lambda env, obs: len(set(list(env.decode(obs))[2:])) == 2,
    "Blackjack-v1": lambda env, obs: obs[0] <= 21,
    "Hopper-v5": lambda env, _: env.is_healthy,
    "Ant-v5": lambda env, _: env.is_healthy and np.linalg.norm(env.data.qpos[3:7]) == pytest.approx(1, abs=0.3),
    "Humanoid-v5": lambda env, _: env.is_healthy and all(contact.dist > -0.1 for contact in env.data.contact),
    "MinAtar/Breakout-v1": lambda env, _: not env.game.env.terminal,
    "PointMaze_UMaze-v3": outside_walls,
    "sb3_vr/Catcher-v0": lambda env, _: env.state[4] in (1, 2, 3) and env.is_valid_restart_state(env.state),
}


@pytest.mark.parametrize("distribution", ["mixture", "uniform"])
@pytest.mark.parametrize("env_id", VALIDITY)
def test_every_start_is_valid_and_not_terminal(env_id, distribution):
    settings = {"continuing_task": False} if env_id.startswith("PointMaze") else {}
    env = VisitedStateReset(make(env_id, max_episode_steps=100, **settings), distribution, refit_every=100)
    play(env, 400)
    for _ in range(150):
        (observation,) = restarts(env, 1)
        assert observation in env.observation_space
        assert VALIDITY[env_id](env.unwrapped, observation)
    assert env.restart_stats.fallbacks == 0


@pytest.mark.parametrize("distribution", ["mixture", "stored", "slides", "uniform"])
@pytest.mark.parametrize(
    ("env_id", "goal"), [("Reacher-v5", lambda obs: obs[4:6]), ("PointMaze_UMaze-v3", lambda obs: obs["desired_goal"])]
)
def test_goals_keep_their_spread(env_id, goal, distribution):
    plain = make(env_id)
    true_goals = [goal(plain.reset(seed=seed)[0]) for seed in range(200)]
    env = VisitedStateReset(make(env_id, max_episode_steps=5), distribution, refit_every=200)
    play(env, 1000)
    assert np.std([goal(obs) for obs in restarts(env, 200)], axis=0) == pytest.approx(np.std(true_goals, 0), rel=0.2)


class Walk(Telltale):
    """A random walk for ever, with a goal of -1 or 1 in its state vector."""

    observation_space = spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.set_restart_state(np.array([0.0, self.np_random.choice([-1.0, 1.0])])), {}

    def step(self, action):
        moved = np.clip(self.state + np.array([self.np_random.normal(0, 0.1), 0]), -1, 1)
        return self.set_restart_state(moved), 0.0, False, False, {}


@pytest.mark.parametrize("bounds", [None, ([-1, -1], [1, 1])])
def test_a_goal_in_a_users_state_vector_is_never_blurred(bounds):
    walk = Walk()
    walk.restart_bounds = bounds
    env = VisitedStateReset(gym.wrappers.TimeLimit(walk, 10), "mixture", n_components=1, refit_every=200)
    play(env, 2000)
    positions, goals = np.transpose(restarts(env, 300))
    assert set(goals) == {-1, 1} and abs(goals.mean()) < 0.4 and positions.std() > 0.2


def test_a_draw_past_a_bound_is_mirrored_and_an_angle_goes_round():
    access = RestartShim.insert(make("Pendulum-v1"))[1].access
    assert access.folded(np.array([np.pi + 1, 9.0])) == pytest.approx([1 - np.pi, 7])


def test_taxis_action_mask_is_that_of_the_restart():
    env = VisitedStateReset(make(TAXI), "uniform", enabled=True)
    for _ in range(20):
        observation, info = env.reset()
        np.testing.assert_array_equal(info["action_mask"], env.unwrapped.action_mask(observation))


def test_a_lost_atari_life_goes_on_with_the_same_game():
    monitor = Monitor(make("ALE/Breakout-v5", frameskip=1))
    env, true_games, restarted_games = VisitedStateReset(AtariWrapper(monitor), "mixture", enabled=True), 0, 0
    env.action_space.seed(0)
    _, info = env.reset(seed=0)
    while min(true_games, restarted_games) < 2:
        flag = info["restarted"]
        _, _, terminated, _, info = env.step(env.action_space.sample())
        assert info["restarted"] == flag
        if terminated:
            game_over = env.unwrapped.ale.game_over()
            _, info = env.reset()
            assert game_over or info["restarted"] == flag
            true_games += game_over and not flag
            restarted_games += game_over and flag
    assert len(monitor.get_episode_rewards()) == true_games


def test_a_subclass_of_a_classic_task_keeps_to_its_own_rules():
    class Narrow(CartPoleEnv):
        def step(self, action):
            observation, reward, _, truncated, info = super().step(action)
            return observation, reward, abs(observation[2]) > 0.06, truncated, info

    env = VisitedStateReset(Narrow())
    play(env, 500)
    assert np.abs(restarts(env, 300))[:, 2].max() <= 0.06


class Methods(gym.Wrapper):
    """The two methods on a wrapper, with a state that is no vector and that the env changes in place."""

    def reset(self, **arguments):
        self.trail = []
        return super().reset(**arguments)

    def step(self, action):
        self.trail.append(int(action))
        return super().step(action)

    def get_restart_state(self):
        return {"trail": self.trail, "state": self.unwrapped.state}

    def set_restart_state(self, state):
        self.trail, self.unwrapped.state = state["trail"], state["state"]
        return state["state"].astype(np.float32)


def test_the_two_methods_may_be_on_a_wrapper_and_return_any_object():
    assert_restores_exactly(lambda: Methods(gym.make("CartPole-v1")))
    env = VisitedStateReset(Methods(gym.make("CartPole-v1")), "stored")
    play(env, 300)
    starts, _ = env.current_starts()
    assert min(len(visit.state["trail"]) for visit in starts.visits) == 0
    np.testing.assert_allclose(starts.features, [visit.state["state"] for visit in starts.visits], atol=1e-6)


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({"set_restart_state": lambda self, state: None}, TypeError, "must return the new observation"),
        ({"restart_bounds": ([0, 0], [1, 1])}, ValueError, "has 2 columns"),
        ({"restart_bounds": ([0], [np.inf])}, ValueError, "finite"),
        ({"get_restart_state": lambda self: np.zeros(self.time + 1)}, ValueError, "inside a tuple"),
    ],
)
def test_mistakes_in_the_two_methods_are_named(members, error, message):
    with pytest.raises(error, match=message):
        play(VisitedStateReset(type("Faulty", (Telltale,), members)()), 100)


def test_one_method_without_the_other_is_refused():
    half = type("Half", (CartPoleEnv,), {"get_restart_state": lambda self: self.state})
    with pytest.raises(TypeError, match="Half lacks set_restart_state"):
        VisitedStateReset(half())


class Market(gym.Env):
    """It picks its day with ``draw``, and has a large table that never changes."""

    observation_space, action_space = spaces.Box(0, 1, (2,), np.float64), spaces.Discrete(2)

    def __init__(self, draw=lambda: np.random.randint(500)):
        self.prices, self.draw = np.random.default_rng(0).random((500, 11)), draw

    def observe(self):
        return np.array([self.hour / 10, self.prices[self.day, self.hour]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.hour = self.draw(), 0
        return self.observe(), {}

    def step(self, action):
        self.hour += 1
        return self.observe(), self.prices[self.day, self.hour], self.hour == 10, False, {}


class MarketWithoutItsDay(Market):
    def get_restart_state(self):
        return np.array([self.hour])

    def set_restart_state(self, state):
        self.hour = int(state[0])
        return self.observe()


class Uncopyable(Market):
    def reset(self, **arguments):
        self.hours = (hour for hour in range(1, 11))
        return super().reset(**arguments)

    def step(self, action):
        self.hour = next(self.hours) - 1
        return super().step(action)


def private_draws():
    rng = np.random.default_rng(0)
    return lambda: int(rng.integers(500))


@pytest.mark.parametrize(
    ("build", "access"),
    [
        (Market, "Copied"),
        (lambda: Market(private_draws()), "Copied"),
        (MarketWithoutItsDay, "OwnMethods"),
        (Uncopyable, "Replayed"),
    ],
)
def test_any_env_restarts_on_the_days_that_it_has_seen(build, access):
    env = VisitedStateReset(build(), "stored", refit_every=50)
    resets = play(env, 400)
    prices = env.unwrapped.prices
    seen = prices[np.isin(prices[:, 0], [each[1] for each, info in resets if not info["restarted"]])]
    assert type(env._shim.access).__name__ == access and 10 < len(seen) < 35
    for _ in range(10):
        assert restarts(env, 1)[0][1] in seen and env.step(0)[1] in seen
    assert (env.restart_stats.replayed_steps > 0) == (access == "Replayed")
    assert len(pickle.dumps(env._shim.capture().state)) < 2000


def test_a_restart_that_lands_elsewhere_is_an_error_that_names_what_differs():
    with pytest.raises(RuntimeError, match=r"did not land.*observation\[1\] was 0\.\d+ and is"):
        play(VisitedStateReset(MarketWithoutItsDay(private_draws()), "stored"), 400)
    with pytest.raises(TypeError, match=r"(?s)Copying its attributes failed.*Replaying.*get_restart_state"):
        VisitedStateReset(Uncopyable(private_draws()))


def test_a_noisy_sensor_is_no_error():
    class Noisy(MarketWithoutItsDay):
        def observe(self):
            return super().observe() + np.array([self.np_random.normal(), 0])

    env = VisitedStateReset(Noisy(), "stored")
    play(env, 300)
    assert env.restart_stats.restarts > 5


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("generator", ["own", "global"])
def test_physics_that_a_wrapper_draws_comes_back(first, generator):
    class Randomise(gym.Wrapper):
        def reset(self, **arguments):
            result = None if first else self.env.reset(**arguments)
            self.unwrapped.model.opt.gravity[2] = -(self.np_random if generator == "own" else np.random).uniform(2, 15)
            return result or self.env.reset(**arguments)

    env = VisitedStateReset(Randomise(make("InvertedPendulum-v5", max_episode_steps=5)), "stored", enabled=True)
    env.reset()
    gravity, simulator = {}, env.unwrapped
    for _ in range(300):
        assert gravity.setdefault(simulator.data.qpos.tobytes(), now := simulator.model.opt.gravity[2]) == now
        if any(env.step(np.zeros(1))[2:4]):
            env.reset()
    assert env.restart_stats.restarts > 10 and len(set(gravity.values())) > 10


@pytest.mark.parametrize(
    ("package", "env_id"), [("highway_env", "highway-fast-v0"), ("minigrid", "BabyAI-GoToLocal-v0")]
)
def test_envs_made_of_objects_are_copied(package, env_id):
    pytest.importorskip(package)
    env = VisitedStateReset(gym.make(env_id, max_episode_steps=4), "stored")
    play(env, 40)
    assert env.restart_stats.restarts and failure_of(env._shim.access) is None and not env.restart_stats.replayed_steps


def test_the_two_methods_serve_observations_with_text():
    class Saving(gym.Wrapper):
        def get_restart_state(self):
            return {name: getattr(self.unwrapped, name) for name in ("grid", "agent_pos", "agent_dir", "carrying")}

        def set_restart_state(self, state):
            vars(self.unwrapped).update(state)
            return self.unwrapped.gen_obs()

    env = VisitedStateReset(Saving(make("MiniGrid-DoorKey-5x5-v0", max_episode_steps=10)), "stored")
    play(env, 100)
    assert env.restart_stats.restarts


@pytest.mark.parametrize("parent", [CartPoleEnv, Slider])
def test_a_subclass_that_keeps_more_is_restored_whole(parent):
    class Remembering(parent):
        def reset(self, **arguments):
            self.trail = []
            return super().reset(**arguments)

        def step(self, action):
            self.trail.append(action)
            observation, _, _, *rest = super().step(action)
            return observation, float(len(self.trail)), False, *rest

    env = VisitedStateReset(gym.wrappers.TimeLimit(Remembering(), 5), "stored")
    play(env, 200)
    assert len({env.step(env.action_space.sample())[1] for _ in range(10) if restarts(env, 1)}) > 2

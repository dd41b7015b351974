import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from stable_baselines3 import DQN, PPO

from sb3_vr import RestartCallback, VisitedStateReset, plot_starts
from sb3_vr.restarts.sparse import explorer
from sb3_vr.restarts.sparse.cells import Cells, as_state
from sb3_vr.restarts.sparse.rewards import RewardKind
from sb3_vr.restarts.sparse.world import END, UnshortenedWorld, World, best_returns
from tests.restarts.restart_tasks import play
from tests.restarts.sparse_tasks import Lock

RNG = np.random.default_rng(0)
PUSHES = RNG.normal(size=(100, 1))


@pytest.mark.parametrize(
    ("rewards", "guides", "usual"),
    [
        (np.zeros(100), False, 0),
        (np.ones(100), True, 0),
        (np.tile([-1.0, -1, -10, -1], 25), False, -1),  # fixed fees
        (-np.arange(100.0) // 10, True, -3),  # a distance in whole steps
        (-RNG.random(100), True, None),
        (-0.1 * PUSHES[:, 0] ** 2, False, 0),  # a cost of control
        (-(PUSHES[:, 0] ** 2) - 0.1 * RNG.random(100), True, None),  # and a small one of the state
        (-((PUSHES[:, 0] - 1) ** 2), True, None),  # an action to aim for
        (np.append(np.zeros(99), -3.7), True, 0),  # a return, paid at the end
    ],
)
def test_which_rewards_guide(rewards, guides, usual):
    kind = RewardKind.of([(rewards, PUSHES)])
    assert kind.guides == guides and usual in (None, kind.usual)


def test_one_lucky_episode_does_not_make_rewards_guide():
    assert not RewardKind.of([(np.array([0.0, paid]), np.zeros((2, 1), int)) for paid in (1, 0, 0, 0, 0)]).guides


@pytest.mark.parametrize(
    ("usual", "rewards", "terminated", "gains"),
    [
        (0, [0, -1, 0], True, [0, -1, 0]),
        (-1, [-1, -10, 20], True, [0, -9, 22]),
        (-1, [-1, -1], True, [0, 1]),  # the fees stop
        (-1, [-1, -1], False, [0, 0]),
        (-1, [-1, -100], True, [0, -99]),
        (-1, [0, -0.5], False, [1, 0]),
    ],
)
def test_gains_by_hand(usual, rewards, terminated, gains):
    assert RewardKind(False, usual, True).gains(np.array(rewards, float), terminated).tolist() == gains


def test_cells_follow_how_fast_each_value_moves():
    steps = np.arange(101.0)
    cells = Cells.fit([np.column_stack([0.01 * steps, (-1) ** steps * 0.5, np.full(101, 7.0)])])
    keys = cells.keys(np.array([[0.5, 9, 7], [0.7, -9, 7], [0.9, 0, 7], [0.5, 0, 7.1]]), [None] * 4)
    assert keys[0] == keys[1] and len(set(keys)) == 3
    assert Cells.fit([np.tile([[0.1], [0.2]], (9, 1))]).exact


def literal_values(moves, n_cells, gamma):
    values = np.zeros(n_cells + 1)
    for _ in range(300):
        for cell in range(n_cells):
            own = [gain + gamma * np.mean(values[targets]) for start, gain, targets in moves if start == cell]
            values[cell] = max([0, *own])
    return values[:-1]


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.integers(-2, 2), st.lists(st.integers(END, 4), min_size=1, max_size=3)),
        min_size=1,
        max_size=9,
    )
)
def test_planned_values_equal_a_literal_iteration(moves):
    cells, gains = np.array([move[0] for move in moves]), np.array([move[1] for move in moves], float)
    outcomes = np.array([(number, target, 1) for number, move in enumerate(moves) for target in move[2]])
    assert best_returns(cells, gains, outcomes, 5, 0.8)[0] == pytest.approx(literal_values(moves, 5, 0.8), abs=0.05)


def walked(world, *episodes):
    """Each episode is text, a cell to a letter. A capital is a true start, and ``!`` a success."""
    for episode in episodes:
        cells = [END if letter == "!" else world.cell(letter.lower(), None, 0) for letter in episode]
        world.begin_episode(cells[0], episode[0].isupper())
        for cell, target, letter in zip(cells, cells[1:], episode[1:], strict=False):
            world.add_move(cell, letter, target, float(letter == "!"), letter)
    world.plan(0.9)
    return "".join(world.examples[move] for move in world.best_moves)


def test_pieces_are_joined_and_then_shortened():
    episodes = ("Abcbde", "efgh!", "dg")
    assert walked(UnshortenedWorld(), *episodes) == "bcbdefgh!"
    world = World()
    assert walked(world, *episodes)[::-1] == "bdgh!"
    assert world.value(0) == pytest.approx(0.9**4) and len(world.best_path()) == 5


def test_a_run_of_luck_is_no_path():
    world = World()
    start, _, safe = (world.cell(name, None, 0) for name in "abc")
    world.add_root(start)
    for cell, name, target, gain in [
        (start, "jump", END, 1),
        *[(start, "jump", END, 0)] * 3,
        (start, "walk", safe, 0),
        (safe, "on", END, 1),
    ]:
        world.add_move(cell, name, target, gain, name)
    world.plan(0.9)
    assert [world.examples[move] for move in world.best_moves] == ["on", "walk"]


@pytest.mark.parametrize(
    ("distribution", "finds"), [("auto", True), ("rare", True), ("path", False), ("mixture", False)]
)
def test_random_actions_open_the_lock_from_rare_states(distribution, finds):
    env = VisitedStateReset(Lock(), distribution)
    play(env, 6000)
    assert ("first_success" in env.search_figures()) == finds


def test_after_a_success_starts_move_back_along_the_path():
    env = VisitedStateReset(Lock(6), "path")
    starts = [place for place, info in play(env, 20_000) if info["restarted"]]
    assert min(starts[:5]) >= 3 and len(starts) > 50
    ax = plot_starts(env, ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().texts] == ["visited states", "frontier", "best path"]
    assert len(ax.lines[0].get_xdata()) == 6


def test_where_rewards_guide_it_is_the_mixture():
    auto, mixture = (play(VisitedStateReset(gym.make("CartPole-v1"), name), 2000) for name in ("auto", "mixture"))
    np.testing.assert_array_equal([each[0] for each in auto], [each[0] for each in mixture])


@pytest.mark.parametrize(("algorithm", "settings"), [(PPO, {"n_epochs": 1}), (DQN, {"learning_starts": 10_000})])
def test_stock_models_get_rare_restarts_and_true_scores(algorithm, settings):
    model = algorithm("MlpPolicy", VisitedStateReset(Lock(10)), seed=0, **settings)
    model.learn(4000, RestartCallback(), log_interval=None)
    assert model.logger.name_to_value["restart/first_success"] > 0
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(0, 40)}


def test_a_given_share_of_restarts_holds():
    resets = play(VisitedStateReset(Lock(99, limit=10), restart_share=0.25), 8000)
    assert np.mean([info["restarted"] for _, info in resets[100:]]) == pytest.approx(0.25, abs=0.06)


def test_memory_is_bounded(monkeypatch):
    class NeverAgain(Lock):
        def step(self, action):
            self.place, self.time = int(self.np_random.integers(10**6)), self.time + 1
            return np.array([self.place]), 0.0, False, self.time == 10, {}

        def reset(self, **arguments):
            return np.array([super().reset(**arguments)[0]]), {}

    monkeypatch.setattr(explorer, "MOST_ROWS", 100)
    task = NeverAgain()
    task.observation_space = gym.spaces.Box(0, 10**6, (1,), int)
    env = VisitedStateReset(task)
    play(env, 5000)
    own = env._scout.explorer
    assert own.kept is None and sum(len(world.visits) for world in own.worlds.values()) <= 200 < own.cells_found


def test_wide_one_hot_states_are_told_apart():
    assert len({as_state(row).tobytes() for row in np.eye(500)}) == 500


def test_an_envs_own_time_limit_does_not_stop_the_search():
    env = VisitedStateReset(Lock(14, limit=12))
    play(env, 6000)
    assert env._shim.access.clocks == ["time"] and "first_success" in env.search_figures()


def test_little_is_searched_while_penalties_end_the_episodes():
    class Falling(gym.Wrapper):
        def step(self, action):
            observation, _, fell, *rest = self.env.step(action)
            return observation, -float(fell), fell, *rest

    env = VisitedStateReset(Falling(gym.make("CartPole-v1")))
    play(env, 4000)
    assert 0.05 < env.restart_stats.restarted_steps / 4000 < 0.3

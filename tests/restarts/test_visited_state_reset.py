import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from stable_baselines3 import A2C
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_vr import VisitedStateReset
from sb3_vr.restarts.plot import plot_starts
from sb3_vr.restarts.wrapper import DISTRIBUTIONS
from tests.restarts.restart_tasks import Chain, Telltale, play, restarts


def cartpole(*arguments, **settings):
    return VisitedStateReset(gym.make("CartPole-v1"), *arguments, **settings)


def observations(resets):
    return np.array([observation for observation, _ in resets])


def flags(resets):
    return [info["restarted"] for _, info in resets]


def start_shares(env):
    play(env, 6000)
    return np.bincount(np.ravel(restarts(env, 1500)).astype(int), minlength=3) / 1500


@pytest.mark.parametrize("distribution", ["mixture", "stored"])
@pytest.mark.parametrize(("ends", "exact"), [(False, [1 / 2, 1 / 4, 1 / 4]), (True, [4 / 7, 2 / 7, 1 / 7])])
def test_starts_follow_the_discounted_measure(distribution, ends, exact):
    env = VisitedStateReset(wrappers.TimeLimit(Chain(ends), 2), distribution, gamma=0.5, refit_every=500)
    assert start_shares(env) == pytest.approx(exact, abs=0.035)


def test_a_time_limit_outside_gives_the_same_measure():
    env = wrappers.TimeLimit(VisitedStateReset(Chain(), "stored", gamma=0.5, refit_every=500), 2)
    assert start_shares(env) == pytest.approx([1 / 2, 1 / 4, 1 / 4], abs=0.035)


def test_the_slides_loop_refits_each_episode_and_forgets_the_true_start():
    env = VisitedStateReset(wrappers.TimeLimit(Chain(), 2), "slides", pool_size=30)
    assert flags(play(env, 300)) == [False] + [True] * 150
    assert env.restart_stats.fits == 150
    assert set(np.ravel(restarts(env, 100))) == {2}


def test_a_clock_in_the_state_does_not_pile_starts_on_the_last_tick():
    class Clocked(Chain):
        def step(self, action):
            return self.set_restart_state([self.position + 1]), 0.0, False, self.position >= 2, {}

    env = VisitedStateReset(Clocked(), "stored", gamma=0.5, refit_every=500)
    assert start_shares(env)[2] < 0.2


def test_uniform_starts_fill_their_bounds():
    env = VisitedStateReset(gym.make("MountainCar-v0"), "uniform", bounds=([-1, "-1e-2"], [0, 9]))
    env.reset(seed=0)
    quartiles = np.quantile(restarts(env, 2000), [0, 0.25, 0.5, 0.75, 1], axis=0)
    assert quartiles[:, 0] == pytest.approx(np.linspace(-1, 0, 5), abs=0.04)
    assert quartiles[:, 1] == pytest.approx(np.linspace(-0.01, 0.07, 5), abs=0.004)


@pytest.mark.parametrize("distribution", ["mixture", "uniform"])
def test_snap_keeps_to_visited_states(distribution):
    env = cartpole(distribution, 0.5, snap=True)
    play(env, 300)
    starts = restarts(env, 30)
    visited = {row.astype(np.float32).tobytes() for row in env.current_starts()[0].features}
    assert all(start.tobytes() in visited for start in starts)


def test_a_wrapper_with_rules_of_its_own_gets_visited_states_only():
    class Narrow(gym.Wrapper):
        def step(self, action):
            observation, reward, _, truncated, info = self.env.step(action)
            return observation, reward, abs(observation[2]) > 0.06, truncated, info

    env = VisitedStateReset(Narrow(gym.make("CartPole-v1")))
    play(env, 500)
    assert np.abs(restarts(env, 300))[:, 2].max() <= 0.06


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_the_share_of_restarts(share):
    env = VisitedStateReset(Telltale(), restart_share=share)
    assert np.mean(flags(play(env, 5000))) == pytest.approx(share, abs=0.05)


def test_the_discounted_measure_keeps_some_true_starts():
    assert flags(play(VisitedStateReset(Telltale(), restart_share=1), 5 * 39)) == ([False] + [True] * 19) * 2


def test_the_flag_tells_the_truth_on_every_step():
    env, seen = VisitedStateReset(Telltale(), enabled=True), set()
    _, info = env.reset(seed=0)
    for _ in range(200):
        assert info["restarted"] is env.unwrapped.written
        seen.add(info["restarted"])
        _, _, terminated, _, info = env.step(0)
        assert info["restarted"] is env.unwrapped.written
        if terminated:
            _, info = env.reset()
    assert seen == {False, True}


@pytest.mark.parametrize("settings", [{"enabled": False}, {"restart_share": 0}])
def test_switched_off_it_is_the_plain_env(settings):
    resets = play(cartpole(**settings), 500)
    assert not any(flags(resets))
    np.testing.assert_array_equal(observations(resets), observations(play(gym.make("CartPole-v1"), 500)))


def test_it_can_be_switched_off_and_on():
    env = cartpole(enabled=False)
    for enabled in (True, False, True):
        env.set_restarts(enabled)
        assert any(flags(play(env, 400))) is enabled


def test_seeds_and_options_ask_for_a_true_start(caplog):
    env = VisitedStateReset(Telltale(), restart_share=1)
    play(env, 50)
    assert not env.reset(options={"low": 0})[1]["restarted"]
    for seed in range(205):
        assert not env.reset(seed=seed)[1]["restarted"]
        env.step(0)
    assert caplog.text.count("each reset had a seed") == 1


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_seed_repeats_the_run(distribution):
    first, again, other = (observations(play(cartpole(distribution), 300, seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first[:5], other[:5])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Reacher-v5", "LunarLander-v3"])
def test_a_copy_goes_on_as_the_original_does(env_id, clone):
    venv = make_vec_env(env_id, wrapper_class=VisitedStateReset, seed=0)
    venv.reset()
    env = Monitor(venv.envs[0])
    play(env, 300)
    twin = clone(env)
    ours, theirs = play(env, 600), play(twin, 600)
    np.testing.assert_array_equal(observations(ours), observations(theirs))
    assert any(flags(theirs))
    assert twin.get_episode_rewards() == env.get_episode_rewards()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("distribution", sorted({*DISTRIBUTIONS} - {"path", "rare"}))
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5", "FrozenLake-v1"])
def test_both_checkers_pass_once_it_restarts(env_id, distribution):
    env = VisitedStateReset(gym.make(env_id), distribution, 1)
    assert any(flags(play(env, 1300)))
    check_env(env, skip_render_check=True)
    sb3_check_env(env)


def test_the_spec_builds_it_again():
    env = gym.make(VisitedStateReset(wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2), "stored", 0.3).spec)
    assert (env.distribution, env.restart_share, env.observation_space.shape) == ("stored", 0.3, (2, 4))
    assert any(flags(play(env, 500)))


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda env: wrappers.FrameStackObservation(env, 3), lambda state: [state] * 3),
        (lambda env: wrappers.TransformObservation(env, np.negative, None), np.negative),
        (lambda env: wrappers.TimeAwareObservation(env), lambda state: [*state, 0]),
        (lambda env: wrappers.DelayObservation(env, 2), np.zeros_like),
    ],
)
def test_inner_observation_wrappers_see_the_restart(wrap, expected):
    env = VisitedStateReset(wrap(gym.make("CartPole-v1")))
    play(env, 300)
    for _ in range(10):
        np.testing.assert_allclose(restarts(env, 1)[0], expected(env.unwrapped.state), atol=1e-6)


def test_a_restarted_episode_gets_the_whole_time_limit():
    env = VisitedStateReset(gym.make("Pendulum-v1", max_episode_steps=7))
    play(env, 73)
    restarts(env, 1)
    assert [env.step([0.0])[3] for _ in range(7)] == [False] * 6 + [True]


def test_vec_normalize_and_frame_stack_get_the_restarted_state():
    normalised = VecNormalize(
        make_vec_env("CartPole-v1", 2, seed=0, wrapper_class=partial(VisitedStateReset, enabled=True))
    )
    venv, checked = VecFrameStack(normalised, 2), 0
    venv.reset()
    for _ in range(200):
        stacked, _, dones, _ = venv.step(np.zeros(2, dtype=int))
        if dones[0] and normalised.venv.reset_infos[0]["restarted"]:
            state = normalised.normalize_obs(venv.get_attr("state")[0].astype(np.float32))
            np.testing.assert_allclose(stacked[0], [0, 0, 0, 0, *state], atol=1e-5)
            checked += 1
    assert checked > 3


@pytest.mark.parametrize(
    ("vector_class", "mode"),
    [
        *((gym.vector.SyncVectorEnv, mode) for mode in AutoresetMode),
        (gym.vector.AsyncVectorEnv, AutoresetMode.NEXT_STEP),
    ],
)
def test_gymnasium_vector_envs(vector_class, mode):
    envs, seen = vector_class([lambda: VisitedStateReset(Telltale(), enabled=True)] * 2, autoreset_mode=mode), set()
    envs.reset(seed=0)
    for _ in range(100):
        _, rewards, terminated, _, infos = envs.step(np.zeros(2, dtype=int))
        if not terminated.any() and rewards.all():
            seen.update(zip(rewards, infos["restarted"], strict=True))
        if terminated.any() and mode is AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": terminated})
    envs.close()
    assert seen == {(1, False), (1000, True)}


@pytest.mark.parametrize(("given", "used"), [(None, 0.9), (0.5, 0.5)])
def test_gamma_follows_the_model_unless_given(given, used):
    env = cartpole(gamma=given)
    A2C("MlpPolicy", env, gamma=0.9).learn(5)
    assert env.gamma == used


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("distribution", ["auto", "mixture", "stored", "slides", "uniform"])
def test_nan_states_fall_back_to_true_starts_that_are_counted_and_logged(distribution, caplog):
    class Broken(Telltale):
        def get_restart_state(self):
            return np.array([np.nan, 1.0])

    env = VisitedStateReset(Broken(), distribution, 1)
    assert not any(flags(play(env, 100)))
    assert env.restart_stats.fallbacks == 20
    assert caplog.text.count("no valid state to restart from") == 2  # the first and the tenth


def test_bounds_that_hold_only_terminal_states_fall_back():
    env = VisitedStateReset(gym.make("MountainCar-v0"), "uniform", bounds=([0.55, 0.01], [0.6, 0.07]), enabled=True)
    assert not env.reset()[1]["restarted"]
    assert env.restart_stats.fallbacks == 1


def test_what_it_keeps_stops_growing():
    env, sizes = VisitedStateReset(gym.make("Pendulum-v1", max_episode_steps=2), pool_size=64, refit_every=200), []
    for steps in (2500, 7500):
        play(env, steps)
        sizes.append(len(pickle.dumps(env)))
    assert sizes[1] < 1.2 * sizes[0]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: cartpole("gmm"), ValueError, "choose from 'auto'"),
        (lambda: cartpole(restart_share=50), ValueError, "restart_share=50"),
        (lambda: cartpole(enabled="false"), ValueError, "without quotes"),
        (lambda: cartpole(pool_size=1e9), ValueError, "1,000,000"),
        (lambda: cartpole(n_component=2), TypeError, "Did you mean 'n_components'"),
        (lambda: cartpole(bounds=([0] * 4, [1] * 4)), ValueError, "no effect"),
        (lambda: cartpole("uniform", bounds=([0], [1])), ValueError, "must overlap"),
        (lambda: cartpole("uniform", bounds=([1] * 4, [0] * 4)), ValueError, "low, high"),
        (lambda: VisitedStateReset(gym.make("Hopper-v5"), "uniform", bounds=([0], [1])), ValueError, "visited states"),
        (lambda: VisitedStateReset(cartpole()), ValueError, "wrap it once"),
        (lambda: VisitedStateReset("CartPole-v1"), TypeError, "gym.make"),
        (lambda: VisitedStateReset(make_vec_env("CartPole-v1")), TypeError, "wrapper_class"),
        (lambda: VisitedStateReset(wrappers.Autoreset(gym.make("CartPole-v1"))), ValueError, "put it outside"),
        (lambda: plot_starts(gym.make("CartPole-v1")), TypeError, "wrapped in VisitedStateReset"),
        (lambda: plot_starts(cartpole()), ValueError, "no visited states"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_numbers_may_be_text_as_yaml_leaves_them():
    assert cartpole(restart_share="2e-1", refit_every="1e3").restart_share == 0.2


def test_the_plot_shows_states_gaussians_and_starts():
    from matplotlib.figure import Figure

    venv = make_vec_env("CartPole-v1", wrapper_class=VisitedStateReset)
    resets = play(venv.envs[0], 600)
    ax = plot_starts(venv, columns=(2, 3), ax=Figure().subplots())
    visited, drawn = (points.get_offsets() for points in ax.collections)
    np.testing.assert_allclose(drawn, observations(resets)[flags(resets), 2:], atol=1e-6)
    assert len(visited) > 50 and len(ax.lines) == 4
    assert ax.get_xlabel() == "pole angle"
    with pytest.raises(ValueError, match="from 0 to 3"):
        plot_starts(venv, columns=(0, 4))

import json
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_vr import RestartCallback, VisitedStateReset
from tests.restarts.restart_tasks import Telltale, restarts

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
Subproc = partial(SubprocVecEnv, start_method="fork")


class Fixed(Telltale):
    """Every true start is at ``place``."""

    def __init__(self, place):
        self.place = place

    def reset(self, **arguments):
        super().reset(**arguments)
        self.state = np.array([self.place])
        return self.state.astype(np.float32), {}


def fixed(place, **settings):
    return VisitedStateReset(Fixed(place), refit_every=50, **settings)


def learner(env, **settings):
    return A2C("MlpPolicy", env, n_steps=50, seed=0, **settings)


@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, Subproc])
def test_workers_restart_from_each_others_states(vec_env_class):
    venv = vec_env_class([lambda: fixed(-1.0), lambda: fixed(1.0)])
    learner(venv, gamma=0.9).learn(300, RestartCallback())
    for _, drawn in venv.env_method("current_starts"):
        assert set(np.ravel(drawn)) == {-1, 1}
    assert [stats.fits for stats in venv.get_attr("restart_stats")] == [0, 0]
    assert venv.get_attr("gamma") == [0.9, 0.9]
    venv.close()


@pytest.mark.parametrize("build", [learner, partial(DQN, "MlpPolicy", learning_starts=10_000, buffer_size=10, seed=0)])
def test_it_logs_shares_and_fits(build):
    model = build(fixed(0.5)).learn(500, RestartCallback(), log_interval=None)
    logged = model.logger.name_to_value
    assert logged["restart/episode_share"] == pytest.approx(0.5, abs=0.15)
    assert logged["restart/step_share"] == pytest.approx(logged["restart/episode_share"], abs=0.02)
    assert 8 <= logged["restart/fits"] <= 12 and logged["restart/fit_seconds"] > 0 and logged["restart/fallbacks"] == 0


def test_a_continued_run_goes_on_from_the_checkpoints_starts(tmp_path):
    learner(fixed(0.5)).learn(100, [RestartCallback(), CheckpointCallback(100, tmp_path)])
    checkpoint = tmp_path / "rl_model_100_steps.zip"
    with zipfile.ZipFile(checkpoint) as archive:
        assert isinstance(json.loads(archive.read("data"))["restart_starts"], str)  # a pickle would be a dict

    env = VisitedStateReset(Fixed(-0.5), refit_every=200)
    model = A2C.load(checkpoint, env).learn(100, RestartCallback())
    assert set(np.ravel(restarts(env, 20))) == {0.5}
    model.learn(150, RestartCallback(), reset_num_timesteps=False)
    assert set(np.ravel(restarts(env, 20))) == {-0.5}


def test_starts_from_another_task_are_set_aside(caplog):
    model = learner(fixed(0.5)).learn(50, RestartCallback())
    model.set_env(VisitedStateReset(Telltale()))
    model.learn(50, RestartCallback())
    assert "belong to Fixed, not to Telltale" in caplog.text


def test_the_env_fits_for_itself_again_afterwards():
    env = fixed(0.5)
    learner(env).learn(50, RestartCallback()).learn(150)
    assert env.restart_stats.fits > 0


def test_states_that_cannot_be_saved_do_not_stop_training(caplog):
    class Opaque(Telltale):
        def get_restart_state(self):
            return range(3)

        def set_restart_state(self, state):
            return self.state.astype(np.float32)

    env = VisitedStateReset(Opaque())
    model = learner(env).learn(150, RestartCallback())
    assert env.restart_stats.restarts > 0 and not hasattr(model, "restart_starts")
    assert caplog.text.count("Checkpoints will not hold") == 1


def test_nan_states_are_logged_as_fallbacks():
    env = fixed(0.5)
    env.unwrapped.get_restart_state = lambda: np.array([np.nan])
    assert learner(env).learn(200, RestartCallback()).logger.name_to_value["restart/fallbacks"] > 5


def test_switched_off_envs_are_left_alone():
    logged = learner(fixed(0.5, enabled=False)).learn(50, RestartCallback()).logger.name_to_value
    assert logged["restart/episode_share"] == logged["restart/fits"] == 0


def test_an_env_without_the_wrapper_is_named_and_its_workers_live():
    venv = Subproc([lambda: gym.make("CartPole-v1")])
    with pytest.raises(TypeError, match=r"env_wrapper: sb3_vr\.VisitedStateReset"):
        learner(venv).learn(50, RestartCallback())
    assert venv.reset().shape == (1, 4)
    venv.close()

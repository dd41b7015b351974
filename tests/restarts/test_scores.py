"""No restarted episode is counted. On Telltale, one that is makes a mean score differ from 5."""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

from sb3_vr import VisitedStateReset
from tests.restarts.restart_tasks import Idle, Telltale, play

pytestmark = pytest.mark.filterwarnings("ignore:.*(Monitor|fork|not of the same type)")
Subproc = partial(SubprocVecEnv, start_method="fork")


class Reworked(gym.Wrapper):
    """Ends each episode itself, after 4 steps, with the same score and a new info."""

    def step(self, action):
        observation, reward, _, _, info = self.env.step(action)
        return observation, 1.25 * reward, self.unwrapped.time == 4, False, {**info}


def wrapped(share, env=None):
    return VisitedStateReset(env or Telltale(), "slides" if share == 1 else "mixture", share, refit_every=50)


def by_make_vec_env(vec_env_cls, share, folder):
    wrap = partial(wrapped, share)
    return make_vec_env(Telltale, 2, 0, monitor_dir=folder, wrapper_class=wrap, vec_env_cls=vec_env_cls)


STACKS = {
    "bare": lambda share, folder: wrapped(share),
    "monitor inside": lambda share, folder: wrapped(share, Monitor(Telltale(), folder)),
    "monitor outside": lambda share, folder: Monitor(Reworked(wrapped(share)), folder, info_keywords=("is_success",)),
    "episode statistics": lambda share, folder: gym.wrappers.RecordEpisodeStatistics(wrapped(share)),
    "make_vec_env": partial(by_make_vec_env, DummyVecEnv),
    "make_vec_env, workers": partial(by_make_vec_env, Subproc),
    "VecMonitor": lambda share, folder: VecNormalize(
        VecMonitor(DummyVecEnv([lambda: Reworked(wrapped(share))] * 2), folder, info_keywords=("is_success",))
    ),
    "VecMonitor, workers": lambda share, folder: VecMonitor(Subproc([lambda: Reworked(wrapped(share))] * 2), folder),
    "no monitor, workers": lambda share, folder: Subproc([lambda: Reworked(wrapped(share))] * 2),
    "monitor outside, workers": lambda share, folder: Subproc([lambda: Monitor(wrapped(share), folder)]),
}


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("stack", STACKS)
def test_training_restarts_and_no_score_shows_it(stack, share, tmp_path):
    env = STACKS[stack](share, str(tmp_path))
    model = PPO("MlpPolicy", env, n_steps=100, batch_size=100, n_epochs=1, seed=0).learn(100)
    stats = model.env.get_attr("restart_stats")
    assert all(each.restarts >= 5 for each in stats)
    true_episodes = sum(each.episodes - each.restarts for each in stats)
    assert [episode["r"] for episode in model.ep_info_buffer] == [5] * true_episodes * ("no monitor" not in stack)
    assert list(model.ep_success_buffer) == [False] * true_episodes
    if list(tmp_path.iterdir()):
        assert load_results(str(tmp_path))["r"].tolist() == [5] * true_episodes

    for evaluated in (env, model.env):
        assert evaluate_policy(Idle(), evaluated, 12, return_episode_rewards=True)[0] == [5] * 12
    model.env.close()


def test_restarts_go_on_after_an_evaluation_of_the_training_env(tmp_path):
    model = DQN("MlpPolicy", wrapped(0.5), learning_starts=10_000, buffer_size=500, seed=0)
    callback = EvalCallback(model.env, eval_freq=100, log_path=tmp_path, best_model_save_path=tmp_path, verbose=0)
    model.learn(300, callback)
    scores = np.load(tmp_path / "evaluations.npz")
    assert (scores["results"] == 5).all() and not scores["successes"].any() and callback.best_mean_reward == 5
    assert model.replay_buffer.rewards[200:300].max() == 1000


def test_a_strict_monitor_still_knows_when_episodes_end():
    monitor = Monitor(Telltale(), allow_early_resets=False)
    play(wrapped(0.5, monitor), 100)
    assert monitor.get_total_steps() == 100 and set(monitor.get_episode_rewards()) == {5}


def test_users_wrappers_still_see_success():
    venv = DummyVecEnv([lambda: wrapped(1)])
    venv.env_method("set_restarts", True)
    venv.reset()
    infos = [venv.step([0])[3][0] for _ in range(10)]
    assert infos[-1].get("is_success") is True


def test_workers_started_afresh():
    venv = SubprocVecEnv([lambda: VisitedStateReset(gym.make("sb3_vr/MassSpringDamper-v0"), "uniform")], "spawn")
    PPO("MlpPolicy", venv, n_steps=256, n_epochs=1, gamma=0.9).learn(256)
    scores, _ = evaluate_policy(Idle(), venv, 2, return_episode_rewards=True)
    assert venv.get_attr("restart_stats")[0].restarts == 2 and scores[0] == pytest.approx(scores[1], abs=1)
    assert venv.get_attr("gamma") == [0.9]
    venv.close()


def rewards_in_own_loop(venv):
    venv.reset()
    return {venv.step(np.zeros(venv.num_envs, int))[1].max() for _ in range(40)}


@pytest.mark.parametrize("vec_env", [DummyVecEnv, Subproc])
def test_a_loop_of_the_users_own_plays_true_starts(vec_env, recwarn):
    model, seen = PPO("MlpPolicy", vec_env([lambda: wrapped(1)] * 2), n_steps=32, n_epochs=1), []
    in_callback = vec_env([lambda: wrapped(1)])
    for _ in range(2):
        model.learn(64, lambda *_: seen.append(rewards_in_own_loop(in_callback)) or True)
        assert model.rollout_buffer.rewards.max() >= 1000
        assert rewards_in_own_loop(model.get_env()) == {1} == set.union(*seen)
    assert not [each for each in recwarn if "enabled=True" in str(each.message)]
    model.env.close()
    in_callback.close()


def test_a_loop_with_no_learner_is_told_once_how_to_get_restarts():
    venv = DummyVecEnv([lambda: wrapped(1)])
    with pytest.warns(UserWarning, match="enabled=True") as notices:
        assert rewards_in_own_loop(venv) == rewards_in_own_loop(venv) == {1}
    assert len(notices) == 1
    venv.env_method("set_restarts", True)
    assert rewards_in_own_loop(venv) == {1, 1000}


@pytest.mark.parametrize("vec_env", [DummyVecEnv, Subproc])
def test_evaluate_policy_gets_true_starts_even_where_restarts_are_switched_on(vec_env):
    venv = vec_env([lambda: VisitedStateReset(Telltale(), "slides", enabled=True)])
    assert 1000 in rewards_in_own_loop(venv)
    assert evaluate_policy(Idle(), venv, 5) == (5, 0)
    venv.close()


def test_gymnasiums_vector_statistics_are_refused():
    with pytest.raises(RuntimeError, match="on each env"):
        gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([lambda: wrapped(1)])).reset()


def test_ars_is_told_that_it_gets_no_restarts(caplog):
    env = wrapped(0.5)
    pytest.importorskip("sb3_contrib").ARS("LinearPolicy", env, n_delta=2).learn(20)
    assert env.restart_stats.restarts == 0 and "ARS learns from" in caplog.text


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """Runs one of rl-zoo's own scripts."""
    pytest.importorskip("rl_zoo3")
    from rl_zoo3.enjoy import enjoy
    from rl_zoo3.train import train

    monkeypatch.setitem(gym.registry, "Telltale-v0", gym.envs.registration.EnvSpec("Telltale-v0", Telltale))
    monkeypatch.setattr(Telltale, "__init__", lambda self, render_mode=None: None, raising=False)
    (tmp_path / "telltale.yml").write_text(
        "Telltale-v0: {policy: MlpPolicy, n_timesteps: 100, callback: sb3_vr.RestartCallback,"
        " env_wrapper: [sb3_vr.VisitedStateReset: {distribution: slides}]}"
    )
    monkeypatch.chdir(tmp_path)

    def run(script, arguments, *more):
        monkeypatch.setattr(sys, "argv", [script, "--algo", "a2c", "-f", "logs", *arguments.split(), *map(str, more)])
        {"train": train, "enjoy": enjoy}[script]()

    return run


def test_the_zoos_logs_evaluations_and_enjoy(zoo, capsys):
    zoo("train", "--env Telltale-v0 -conf telltale.yml --eval-freq 50 --seed 0")
    folder = Path("logs/a2c/Telltale-v0_1")
    assert load_results(str(folder))["r"].tolist() == [5, 5]  # of 20 episodes
    assert np.load(folder / "evaluations.npz")["results"].tolist() == [[5] * 5] * 2
    zoo("enjoy", "--env Telltale-v0 --no-render -n 100")
    assert "20 Episodes\nMean reward: 5.00 +/- 0.00" in capsys.readouterr().out


def test_optunas_objective(zoo, capsys):
    zoo(
        "train",
        "--env Telltale-v0 -conf telltale.yml -optimize --n-trials 1 --n-evaluations 1 --no-optim-plots --seed 0",
    )
    assert "Value:  5.0\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arm", "env_id"),
    [
        ("true", "sb3_vr/Catcher-v0"),
        ("uniform", "sb3_vr/ShipSteering-v0"),
        ("slides", "sb3_vr/MassSpringDamper-v0"),
        ("mixture", "Hopper-v5"),
    ],
)
def test_the_shipped_configs_train(zoo, arm, env_id):
    config = Path(__file__).parents[2] / "zoo_configs" / f"restart_{arm}.yml"
    zoo("train", f"--env {env_id} -n 300 --eval-freq -1 --seed 0 -params n_steps:50 -conf", config)
    (folder,) = Path("logs/a2c").iterdir()
    scored_steps = load_results(str(folder))["l"].sum()
    assert scored_steps > 0 and (arm == "true" or scored_steps < 270)


def test_the_shipped_configs_differ_in_their_starts_alone():
    yaml = pytest.importorskip("yaml")
    configs = [yaml.safe_load(path.read_text()) for path in Path(__file__).parents[2].glob("zoo_configs/restart_*.yml")]
    for config in configs:
        for entry in config.values():
            entry.pop("env_wrapper", None)
            entry.pop("callback", None)
    assert len(configs) >= 4 and all(config == configs[0] for config in configs)

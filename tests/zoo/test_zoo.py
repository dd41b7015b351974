import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import rl_zoo3
import torch
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import PPO

import sb3_vr
from sb3_vr import STILE, SVRDQN, MinAtarCNN, SVRGAdam, cli
from sb3_vr.svrg.shadow import optimizers_of
from sb3_vr.zoo import CONFIGS, atari, shipped_config

PONG = "PongNoFrameskip-v4"
SHORT = {
    "off": ["learning_starts:20", "buffer_size:200", "batch_size:32", "train_freq:20", "gradient_steps:1"],
    "on": ["n_steps:32", "batch_size:16", "n_epochs:1", "n_envs:1"],
}


@pytest.fixture(autouse=True)
def models(monkeypatch, tmp_path):
    """Every model that trains, in order."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sb3_vr.register()
    trained = []
    for cls in {*rl_zoo3.ALGOS.values()}:

        def learn(model, *args, original=cls.learn, **kwargs):
            trained.extend([model] * (model not in trained))
            return original(model, *args, **kwargs)

        monkeypatch.setattr(cls, "learn", learn)
    return trained


def train(algo, env, *flags, params=()):
    short = SHORT["on" if algo in ("ppo", "stile") else "off"]
    common = ["--algo", algo, "--env", env, "-n", "60", "--seed", "0", "--eval-freq", "-1", "--device", "cpu"]
    assert cli.main(["train", *common, *flags, "-params", *short, *params]) == 0


def shipped_entries():
    for path in sorted(CONFIGS.glob("*.yml")):
        family, _, rest = path.stem.partition("_")
        algo = {"svr": "svr_dqn", "double": "svr_dqn", "stile": "stile", "svrg": rest}.get(family)
        default = "FrozenLake-v1" if "dqn" in str(algo) else "InvertedPendulum-v5"
        for key in yaml.safe_load(path.read_text()) if algo else ():  # the restart configs have their own test
            families = {"minigrid": "MiniGrid-DoorKey-5x5-v0", "gymnasium_robotics": "PointMaze_UMaze-v3"}
            yield path.stem, algo, {"atari": PONG, "default": default, **families}.get(key, key)


@pytest.mark.parametrize(("config", "algo", "env"), list(shipped_entries()))
def test_every_config_trains(config, algo, env, models):
    train(algo, env, "-conf", config, "--gym-packages", "minigrid", "gymnasium_robotics")
    [model] = models
    assert model._n_updates > 0
    assert any(isinstance(each, SVRGAdam) for each in optimizers_of(model)) == config.startswith("svr")


@pytest.mark.parametrize(
    ("algo", "env"), [("svr_dqn", PONG), ("svr_dqn", "MinAtar/Breakout-v0"), ("stile", "Hopper-v5")]
)
def test_train_continue_and_enjoy(algo, env, models, capsys):
    train(algo, env, "--save-replay-buffer")
    name = env.replace("/", "-")
    train(algo, env, "-i", f"logs/{algo}/{name}_1/{name}.zip", params=["nu:0.7" if algo == "stile" else "correction:1"])
    first, second = models
    assert second._n_updates > first._n_updates
    assert second.nu == 0.7 if algo == "stile" else second.policy.optimizer.settings.correction == 1
    assert cli.main(["enjoy", "--algo", algo, "--env", env, "-n", "1000" if env == PONG else "200", "--no-render"]) == 0
    assert "Episode Length" in capsys.readouterr().out


def test_enjoy_builds_no_replay_buffer():
    SVRDQN("MlpPolicy", "CartPole-v1").save("model")
    assert sys.modules["rl_zoo3.enjoy"].ALGOS["svr_dqn"].load("model").replay_buffer.buffer_size == 1


@pytest.mark.parametrize(
    ("algo", "env", "config"),
    [
        ("svr_dqn", "MinAtar/Breakout-v1", "svr_dqn"),
        ("stile", "CartPole-v1", "stile"),
        ("ppo", "CartPole-v1", "svrg_ppo"),
    ],
)
def test_searches_and_their_trials_keep_what_is_ours(algo, env, config, models, monkeypatch):
    # The sampled rollouts and batches are far too large for a test.
    monkeypatch.setattr(rl_zoo3.ALGOS[algo], "train", lambda *_, **__: None)
    study = ["-conf", config, "--storage", "study.log", "--study-name", "s"]
    train(algo, env, *study, "-optimize", "--n-trials", "1", "--n-evaluations", "1", "--no-optim-plots")
    train(algo, env, *study, "--trial-id", "0")
    searched, repeated = models
    assert repeated.gamma == searched.gamma != 0.99
    for model in models:
        assert algo == "stile" or type(model.policy.optimizer) is SVRGAdam
        assert algo != "svr_dqn" or type(model.q_net.features_extractor) is MinAtarCNN
    assert algo != "stile" or repeated.nu == searched.nu is not None
    assert algo != "svr_dqn" or repeated.snapshot_every == searched.snapshot_every


def test_the_stock_zoo_runs_our_optimizer():
    flags = ["--algo", "ppo", "--env", "CartPole-v1", "-n", "32", "-conf", str(shipped_config("svrg_ppo"))]
    subprocess.run([sys.executable, "-m", "rl_zoo3.train", *flags, "-params", *SHORT["on"]], check=True)
    assert type(PPO.load("logs/ppo/CartPole-v1_1/CartPole-v1.zip").policy.optimizer) is SVRGAdam


def test_register_serves_a_users_script():
    manager = ExperimentManager(type("Args", (), {})(), "stile", "Hopper-v5", "logs", eval_freq=-1)
    assert type(manager.setup_experiment()[0]) is STILE and manager.normalize


def test_a_config_as_people_type_it(models):
    lines = [
        "CartPole-v1:",
        "n_timesteps: 1e2",
        "policy: MlpPolicy",
        "learning_rate: 1e-3",
        "tau: 5E-1",
        "buffer_size: 1e3",
    ]
    Path("mine.yml").write_bytes("\r\n  ".join([*lines, "optimizer_class: torch.optim.Adam"]).encode("utf-8-sig"))
    assert cli.main(["train", "--algo", "svr_dqn", "--env", "CartPole-v1", "-conf", "mine.yml"]) == 0
    [model] = models
    assert (model.lr_schedule(1), model.tau, model.buffer_size, model.num_timesteps) == (1e-3, 0.5, 1000, 112)
    assert type(model.policy.optimizer) is torch.optim.Adam


@pytest.mark.parametrize("flags", [[], ["-optimize", "--n-trials", "1"]])
def test_an_unknown_setting_stops_before_training(flags, models):
    with pytest.raises(TypeError, match="Did you mean 'double_q'"):
        train("svr_dqn", "CartPole-v1", *flags, params=["doubleq:False"])
    assert not models


@pytest.mark.parametrize(("env", "extra"), [("MinAtar/Breakout-v1", "atari"), (PONG, "atari"), ("Hopper-v5", "mujoco")])
def test_a_missing_extra_is_named(env, extra, monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda _: None)
    assert cli.main(["train", "--algo", "stile", "--env", env]) == 2
    assert f"pip install '.[{extra}]'" in capsys.readouterr().err


def test_a_repeated_key_is_refused():
    Path("mine.YML").write_text("CartPole-v1:\n  gamma: 0.9\n  gamma: 0.5\n")
    with pytest.raises(ValueError, match=r"(?s)'gamma' is given twice.*line 3"):
        train("stile", "CartPole-v1", "-conf", "mine.YML")


def test_observations_that_sb3_cannot_take_are_named():
    message = "'mission' is a MissionSpace.*MiniGridView"
    with pytest.raises(ValueError, match=message):
        train("stile", "MiniGrid-Empty-5x5-v0", "--gym-packages", "minigrid")
    with pytest.raises(ValueError, match=message):
        STILE("MultiInputPolicy", "MiniGrid-Empty-5x5-v0")


@pytest.mark.parametrize("vec_env", ["dummy", "subproc"])
def test_the_thesis_evaluation(vec_env, monkeypatch):
    assert (atari.NO_OPS, atari.EPSILON, atari.MAX_FRAMES) == (30, 0.05, 18_000)
    monkeypatch.setattr(atari, "MAX_FRAMES", 600)
    callback = "callback:[{'sb3_vr.zoo.atari.ThesisEvaluation': dict(every=30, n_episodes=1)}]"
    train("svr_dqn", PONG, "-conf", "double_dqn_thesis", "--vec-env", vec_env, params=[callback])
    header, *rows = Path(f"logs/svr_dqn/{PONG}_1/thesis_evaluations.csv").read_text().split()
    assert header == "steps,mean_score" and [row.split(",")[0] for row in rows] == ["30", "60"]
    assert all(-5 < float(row.split(",")[1]) < 1 for row in rows)  # a whole game would be lost by about 21
    assert gym.spec(PONG).kwargs["max_num_frames_per_episode"] != 600

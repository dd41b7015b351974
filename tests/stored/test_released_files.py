"""What users stored with commit 5cd6fff opens, whole; and what is stored now names no module of ours."""

import json
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy

from sb3_vr import STILE, SVRDQN, EpisodicReward, RestartCallback, SVRGAdam, VisitedStateReset, cli
from sb3_vr.stile import files
from sb3_vr.svrg.shadow import optimizers_of
from tests.stored import write_files
from tests.stored.names import RELEASED, assert_holds_format_1, private_paths_in
from tests.stored.write_files import Bits, Grid, total

EXPECTED = json.loads((RELEASED / "expected.json").read_text())
MODELS = {
    "svr_dqn": (SVRDQN, lambda: gym.make("CartPole-v1")),
    "minatar": (SVRDQN, Grid),
    "sac": (SAC, lambda: gym.make("Pendulum-v1")),
    "her": (DQN, lambda: VisitedStateReset(Bits(3))),
    "stile": (STILE, lambda: EpisodicReward(gym.make("CartPole-v1"))),
    "restarts": (PPO, lambda: VisitedStateReset(gym.make("CartPole-v1"))),
}


@pytest.fixture
def copied(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_a_released_reward_model_pays_as_it_did():
    credit = STILE.load(RELEASED / "stile.zip").imitation.credit
    state, action = np.split(credit.rows.mean[None], [4], axis=1)
    assert credit.advances(state, action, state) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("error:Could not deserialize")
def test_a_model_opens_whole_and_trains_on(name):
    algorithm, make_env = MODELS[name]
    model = algorithm.load(RELEASED / f"{name}.zip", make_env())
    parameters = model.get_parameters()
    if name == "stile":
        released = files.read(RELEASED / "stile.zip")
        assert_holds_format_1(parameters["imitation"], released)
        parameters["imitation"] = released
    assert total(parameters) == pytest.approx(EXPECTED[f"{name}.zip"])
    assert any(type(each) is SVRGAdam for each in optimizers_of(model)) == (name != "stile")
    if f"{name}.pkl" in EXPECTED:
        assert total(vars(load_from_pkl(RELEASED / f"{name}.pkl"))) == pytest.approx(EXPECTED[f"{name}.pkl"])
        model.load_replay_buffer(RELEASED / f"{name}.pkl")
    updates = model._n_updates
    assert model.learn(64)._n_updates > updates


@pytest.mark.parametrize(("name", "policy"), [("minatar.pth", DQNPolicy), ("sac.pth", SACPolicy)])
def test_a_policy_opens(name, policy):
    assert total(policy.load(RELEASED / name).state_dict()) == pytest.approx(EXPECTED[name])


def test_saved_starts_are_restarted_from():
    env = VisitedStateReset(gym.make("CartPole-v1"), "mixture")
    PPO.load(RELEASED / "restarts.zip", env).learn(128, RestartCallback())
    assert env.restart_stats.restarts > 0 == env.restart_stats.fits
    assert np.isfinite(env.current_starts()[0].mixture.means).all()


@pytest.mark.parametrize("folder", ["logs", "study/models/CartPole-v1/svrg/seed-0"])
def test_the_zoo_replays_a_log_folder_in_a_new_process(folder, copied):
    command = f"-m rl_zoo3.enjoy --algo ppo --env CartPole-v1 -f {folder} -n 200 --no-render --gym-packages sb3_vr"
    assert "Episode Length" in subprocess.check_output([sys.executable, *command.split()], text=True)


def test_the_zoo_continues_a_run(copied):
    flags = "--algo ppo --env CartPole-v1 -conf config.py --eval-freq -1 -i logs/ppo/CartPole-v1_1/CartPole-v1.zip"
    assert cli.main(["train", *flags.split()]) == 0
    assert type(PPO.load("logs/ppo/CartPole-v1_2/CartPole-v1.zip").policy.optimizer) is SVRGAdam


def test_a_study_continues_but_for_an_arm_whose_defaults_have_changed(copied, capsys):
    first = (copied / "study/results/CartPole-v1/svrg/seed-0.json").read_bytes()
    command = ["compare", "study.yml", "-o", "study", "--seeds", "2", "-j", "1"]
    assert cli.main(command) == 2 and "give the changed arm a new name" in capsys.readouterr().err
    assert cli.main([*command, "--algo", "svrg"]) == 0
    assert "2 runs: 1 finished earlier, 1 to train" in capsys.readouterr().out
    assert "svr_dqn" in (copied / "study/report.html").read_text()
    assert (copied / "study/results/CartPole-v1/svrg/seed-0.json").read_bytes() == first


def test_new_files_name_public_paths_only(tmp_path, monkeypatch):
    assert "sb3_vr.sb3.optimizer" in private_paths_in(RELEASED)
    monkeypatch.chdir(tmp_path)
    write_files.write_sb3()
    assert not private_paths_in(tmp_path)

import logging

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from sb3_vr import STILE, EpisodicReward, MaskableSTILE, RedistributeReward, VisitedStateReset, cli
from tests.toy_envs import DICT, VECTOR, Strict

SMALL = {"n_steps": 64, "batch_size": 32, "n_epochs": 2, "ent_coef": 0.1, "seed": 0, "device": "cpu"}
ACTIONS = [spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)]


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize(("policy", "observations"), [("MlpPolicy", VECTOR), ("MultiInputPolicy", DICT)])
def test_nu_zero_is_maskable_ppo(policy, observations, actions, backend):
    stock, ours = (
        algorithm(policy, make_vec_env(lambda: Strict(observations, actions), 2), **SMALL, **settings).learn(256)
        for algorithm, settings in ((MaskablePPO, {}), (MaskableSTILE, {"nu": 0, "backend": backend}))
    )
    torch.testing.assert_close(ours.policy.state_dict(), stock.policy.state_dict())
    assert ours.logger.name_to_value["backend/path"] == {"auto": "numpy"}.get(backend, backend)


def test_the_helpers_and_files_of_sb3_contrib_serve(tmp_path):
    callback = MaskableEvalCallback(Monitor(Strict()), eval_freq=100, verbose=0)
    MaskableSTILE("MlpPolicy", EpisodicReward(Strict()), **SMALL).learn(256, callback).save(tmp_path / "model")
    assert np.isfinite(callback.last_mean_reward)
    for algorithm in (MaskablePPO, MaskableSTILE):
        model = algorithm.load(tmp_path / "model", RedistributeReward(Strict())).learn(64)
        assert np.isfinite(evaluate_policy(model, Monitor(Strict()))[0])


class Corridor(gym.Env):
    """A reward lies at its far end. One of the two ways forward is closed in each cell."""

    observation_space, action_space = spaces.Discrete(15), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return 0, {}

    def action_masks(self):
        return np.arange(4) != self.cell % 2

    def step(self, action):
        assert self.action_masks()[action]
        self.cell = self.cell + 1 if action < 2 else max(self.cell - 2, 0)
        return self.cell, float(self.cell == 14), self.cell == 14, False, {}


def test_the_search_takes_no_illegal_action():
    env = VisitedStateReset(gym.wrappers.TimeLimit(Corridor(), 30))
    model = MaskableSTILE("MlpPolicy", env, **SMALL | {"n_steps": 512}).learn(8000)
    assert model.guidance.explorer.lessons


def test_masks_that_are_missing_or_of_the_wrong_size():
    with pytest.raises(ValueError, match="no action_masks"):
        MaskableSTILE("MlpPolicy", "CartPole-v1", **SMALL).learn(64)
    assert MaskableSTILE("MlpPolicy", "CartPole-v1", **SMALL).learn(64, use_masking=False)._n_updates == 2
    env = Strict()
    env.action_masks = lambda: [True]
    with pytest.raises(ValueError, match=r"gave 1 flags, and Discrete\(3\) needs 3"):
        MaskableSTILE("MlpPolicy", env, **SMALL).learn(64)
    with pytest.raises((TypeError, ValueError), match="use_sde"):
        MaskableSTILE("MlpPolicy", env, use_sde=True)


def test_unused_masks_get_one_notice(caplog):
    with caplog.at_level(logging.WARNING):
        STILE("MlpPolicy", Strict(strict=False), **SMALL).learn(64).learn(64)
    assert caplog.text.count("use MaskableSTILE") == 1


@pytest.mark.parametrize("algo", ["maskable_stile", "maskable_ppo"])
def test_the_zoo_evaluates_with_masks(algo, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    task = f"--algo {algo} --env Strict-v0 --gym-packages tests.toy_envs".split()
    assert cli.main(["train", *task, "-n", "128", "-params", "n_steps:64", "--eval-freq", "64"]) == 0
    assert cli.main(["enjoy", *task, "-n", "100", "--no-render", "--load-best"]) == 0
    assert "Episode Length" in capsys.readouterr().out


def test_a_study_evaluates_with_masks(tmp_path):
    (tmp_path / "study.yml").write_text(
        "{envs: {Strict-v0: 64}, gym_packages: [tests.toy_envs], seeds: 1, all_arms: {hyperparams: {n_steps: 64}},"
        " arms: {maskable_ppo: {}, maskable_stile: {wrappers: [RedistributeReward]}}}"
    )
    assert cli.main(["compare", str(tmp_path / "study.yml"), "-o", str(tmp_path / "out"), "-j", "1"]) == 0

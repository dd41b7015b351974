import logging

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_vr import STILE
from tests.toy_envs import DICT, Guess, Noise

SMALL = {"n_steps": 128, "n_epochs": 2, "seed": 0, "device": "cpu"}


@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
def test_it_learns_in_any_units_and_keeps_them(size):
    model = STILE("MlpPolicy", Guess(size), n_steps=256, learning_rate=2e-3, seed=0, device="cpu").learn(2048)
    observations = torch.tensor([[19.5], [20.5]]) * size
    assert model.predict(observations.numpy(), deterministic=True)[0].tolist() == [0, 1]
    assert model.policy.predict_values(observations).detach() / size == pytest.approx(11, abs=0.7)
    buffer = model.rollout_buffer
    assert np.unique(buffer.rewards / size) == pytest.approx([10, 11]) and (buffer.observations / size).min() > 18.9


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize(
    ("policy", "make_env"), [("MlpPolicy", "Pendulum-v1"), ("MultiInputPolicy", lambda: Noise(DICT))]
)
def test_a_trained_policy_keeps_its_function(policy, make_env, backend, tmp_path):
    stock = PPO(policy, make_vec_env(make_env, 2), **SMALL).learn(256)
    stock.save(tmp_path / "ppo")
    model = STILE.load(tmp_path / "ppo", stock.env, learning_rate=0, backend=backend, device="cpu").learn(256)
    torch.testing.assert_close(model.policy.state_dict(), stock.policy.state_dict())
    assert model.logger.name_to_value["train/approx_kl"] < 1e-7
    batch = next(model.rollout_buffer.get())
    torch.testing.assert_close(model.policy.predict_values(batch.observations).flatten(), batch.old_values)


def test_the_statistics_are_saved(tmp_path):
    model = STILE("MlpPolicy", "Pendulum-v1", **SMALL).learn(256)
    model.save(tmp_path / "stile")
    np.testing.assert_equal(STILE.load(tmp_path / "stile")._units.state(), model._units.state())


def test_a_policy_that_cannot_be_standardised_gets_one_notice(caplog):
    with caplog.at_level(logging.WARNING):
        STILE("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": []}, **SMALL).learn(384)
    assert caplog.text.count("use VecNormalize") == 1


def test_a_model_that_was_saved_untrained_is_still_fitted_to_its_units(tmp_path):
    STILE("MlpPolicy", Guess(1e4), n_steps=64, device="cpu").save(tmp_path / "stile")
    model = STILE.load(tmp_path / "stile", Guess(1e4), device="cpu").learn(64)
    assert model.policy.mlp_extractor.policy_net[0].weight.abs().max() < 1e-3

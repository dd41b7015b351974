"""SVRDQN's own defaults, and what it adds to Double DQN."""

import logging
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_vr import SVRDQN, cli
from sb3_vr.dqn import masks, td
from sb3_vr.dqn.units import return_size
from sb3_vr.fast.dense import NormalisedReLU
from tests.toy_envs import DICT, IMAGE, VECTOR, Guess, Noise, Strict

SMALL = {"buffer_size": 2000, "learning_starts": 64, "seed": 0, "device": "cpu"}
NAMES = ("batch_size", "train_freq", "gradient_steps", "target_update_interval", "n_steps", "tau", "learning_starts")
ADDITIONS = ("standardize", "target_average", "advantage_learning", "weight_decay")


def settings_of(model):
    return {name: getattr(model, name, 0) for name in NAMES + ADDITIONS} | {"learning_rate": model.lr_schedule(1)}


@pytest.mark.parametrize(("policy", "space"), [("MlpPolicy", VECTOR), ("CnnPolicy", IMAGE)])
@pytest.mark.parametrize(
    "given", [{"target_update_interval": 250}, {"learning_rate": 0.5}, {"n_steps": 2}, {"standardize": False}]
)
def test_each_default_holds_whatever_else_is_given(policy, space, given):
    own = settings_of(SVRDQN(policy, Noise(space), buffer_size=9))
    assert settings_of(SVRDQN(policy, Noise(space), buffer_size=9, **given)) == own | given


def test_one_setting_gives_dqns_own():
    assert settings_of(SVRDQN("MlpPolicy", Noise(), defaults="dqn")) == settings_of(DQN("MlpPolicy", Noise()))
    with pytest.raises(ValueError, match="defaults='DQN2'"):
        SVRDQN("MlpPolicy", Noise(), defaults="DQN2")


@pytest.mark.parametrize("n_envs", [1, 3, 4, 64])
def test_the_updates_for_each_transition_do_not_depend_on_the_envs(n_envs):
    model = SVRDQN("MlpPolicy", make_vec_env(Noise, n_envs), 0.5, 200)
    assert model.gradient_steps / (model.train_freq.frequency * n_envs) == pytest.approx(0.5, abs=0.04)
    assert model.lr_schedule(0.5) == 0.5


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (VECTOR, {"replay_buffer_class": ReplayBuffer}),
        (VECTOR, {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}),
        (DICT, {"policy": "MultiInputPolicy"}),
    ],
)
def test_buffers_without_n_step_returns_serve(space, settings):
    model = SVRDQN(env=Noise(space), **{"policy": "MlpPolicy"} | SMALL | settings).learn(128)
    assert model.n_steps == 1 and model._n_updates


@pytest.mark.parametrize("policy", ["MlpPolicy", "CnnPolicy"])
def test_a_small_grid_gets_a_convolution(policy):
    grid = Noise(spaces.Box(0, 1, (10, 10, 4), bool))
    fast, plain = (
        SVRDQN(policy, grid, optimizer_class=torch.optim.SGD, backend=b, **SMALL).learn(80) for b in ("auto", "torch")
    )
    assert type(fast.q_net.features_extractor.activation) is NormalisedReLU
    assert fast.logger.name_to_value["backend/path"] == "numpy"
    torch.testing.assert_close(fast.q_net.state_dict(), plain.q_net.state_dict())
    assert (
        SVRDQN(
            "MlpPolicy", grid, policy_kwargs={"features_extractor_class": FlattenExtractor}, **SMALL
        ).q_net.features_dim
        == 400
    )


@pytest.mark.parametrize("cls", [DQN, SVRDQN])
def test_a_loaded_model_keeps_its_own_settings(cls, tmp_path):
    model = cls("MlpPolicy", "CartPole-v1", buffer_size=200)
    model.save(tmp_path / "model")
    assert settings_of(SVRDQN.load(tmp_path / "model", model.env)) == settings_of(model)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_it_learns_in_any_units_and_dqn_opens_the_file(size, backend, tmp_path):
    model = SVRDQN("MlpPolicy", Guess(size), exploration_fraction=2, backend=backend, **SMALL).learn(1200)
    model.save(tmp_path / "model")
    values = DQN.load(tmp_path / "model", device="cpu").q_net(torch.tensor([[19.4], [20.6]]) * size).detach()
    np.testing.assert_allclose(values / size, [[11, 10], [10, 11]], atol=0.3)
    np.testing.assert_equal(SVRDQN.load(tmp_path / "model")._units.state(), model._units.state())


def test_a_trained_network_keeps_its_function_when_it_is_first_standardised(tmp_path):
    stock = DQN("MlpPolicy", "CartPole-v1", **SMALL).learn(200)
    stock.save(tmp_path / "dqn")
    model = SVRDQN.load(tmp_path / "dqn", stock.env, standardize=True, learning_rate=0, device="cpu").learn(200)
    assert model._units.scale > 1
    torch.testing.assert_close(model.q_net.state_dict(), stock.q_net.state_dict())


def test_the_size_of_a_return_by_hand():
    assert return_size(10, 4, 0) == 2
    assert return_size(1, 0, 0.9) == pytest.approx(9 / math.sqrt(3))


@pytest.mark.parametrize(("average", "share"), [(0, 1), (16, 1 - math.exp(-0.5))])
def test_the_target_moves_by_the_updates_since_it_last_did(average, share):
    settings = {"standardize": False, "target_average": average, "target_update_interval": 81}
    model = SVRDQN("MlpPolicy", Noise(), **SMALL | settings).learn(80)
    online, target = (network.q_net[0].weight.detach().clone() for network in (model.q_net, model.q_net_target))
    model._on_step()
    torch.testing.assert_close(model.q_net_target.q_net[0].weight, target.lerp(online, share))


def test_weight_decay_shrinks_each_weight_after_an_update():
    settings = SMALL | {"defaults": "dqn", "learning_rate": 0.01}
    plain, decayed = (SVRDQN("MlpPolicy", Noise(), weight_decay=rate, **settings).learn(68) for rate in (0, 5))
    torch.testing.assert_close(list(decayed.q_net.parameters()), [0.95 * param for param in plain.q_net.parameters()])


def test_action_gaps_by_hand():
    values, actions = torch.tensor([[1.0, 1.5, 9.0]] * 3), torch.tensor([[0], [2], [0]])
    allowed = torch.tensor([[True, True, False], [True] * 3, [False] * 3])
    assert td.action_gaps(values, td.allowed(values, allowed), actions, 2).ravel().tolist() == [-0.5, 0, -2]


def test_advantage_learning_widens_the_gap_and_keeps_the_best_value():
    settings = {"advantage_learning": 0.5, "exploration_fraction": 9, "target_average": 8}
    model = SVRDQN("MlpPolicy", Guess(1), **SMALL | settings).learn(1600)
    np.testing.assert_allclose(model.q_net(torch.tensor([[20.6]])).detach(), [[11 - 1 - 0.5, 11]], atol=0.3)


class Counting(gym.Env):
    """Only the action that it shows is allowed."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def action_masks(self):
        return np.arange(4) == self.shown

    def step(self, action):
        self.shown = self.np_random.integers(4)
        return np.array([self.shown], np.float32), 1.0, bool(self.np_random.random() < 0.2), False, {}


@pytest.mark.parametrize("n_steps", [1, 3])
def test_sampled_masks_belong_to_their_rows(n_steps, tmp_path):
    model = SVRDQN("MlpPolicy", make_vec_env(Counting, 2), n_steps=n_steps, use_masking=True, **SMALL).learn(200)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    sample, own, following = masks.sample(model.replay_buffer, 300, None)
    assert torch.equal(own, sample.observations == torch.arange(4)) and torch.equal(
        own, sample.actions == torch.arange(4)
    )
    assert torch.equal(following, (sample.next_observations == torch.arange(4)) | (sample.dones > 0))


@pytest.mark.parametrize("double_q", [False, True])
def test_targets_take_no_action_that_is_ruled_out(double_q):
    env = Counting()
    env.action_masks = lambda: [True, False, False, False]
    model = SVRDQN("MlpPolicy", env, gamma=0.5, double_q=double_q, standardize=False, learning_rate=1e-2, **SMALL)
    for network in (model.q_net, model.q_net_target):
        network.q_net[-1].bias.data[1:] = 100
    assert model.learn(800, use_masking=True).q_net(torch.ones(1, 1))[0, 0].item() == pytest.approx(1 / 0.6, abs=0.2)


@pytest.mark.parametrize(("policy", "space"), [("MlpPolicy", VECTOR), ("MultiInputPolicy", DICT)])
def test_it_takes_no_illegal_action(policy, space):
    model = SVRDQN(policy, make_vec_env(lambda: Strict(space), 2), use_masking=True, **SMALL).learn(300).learn(50)
    assert np.isfinite(evaluate_policy(model, Monitor(Strict(space)), deterministic=False)[0])
    assert model.predict(space.sample(), action_masks=[False, False, True])[0].tolist() == 2


def test_the_zoo_evaluates_it_with_masks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = ["--algo", "svr_dqn", "--env", "Strict-v0", "--gym-packages", "tests.toy_envs"]
    assert cli.main(["train", *task, "-n", "128", "-params", "use_masking:True", "--eval-freq", "64"]) == 0
    assert cli.main(["enjoy", *task, "-n", "100", "--no-render"]) == 0


def test_masks_that_are_unused_missing_or_cannot_be_kept(caplog):
    with caplog.at_level(logging.WARNING):
        SVRDQN("MlpPolicy", Strict(strict=False), **SMALL).learn(8).learn(8)
    assert caplog.text.count("use_masking=True") == 1
    with pytest.raises(ValueError, match="no action_masks"):
        SVRDQN("MlpPolicy", Noise(), use_masking=True, **SMALL).learn(8)
    with pytest.raises(ValueError, match="leave out replay_buffer_class"):
        SVRDQN("MlpPolicy", Strict(), replay_buffer_class=type("Own", (ReplayBuffer,), {}), **SMALL).learn(
            8, use_masking=True
        )


def test_masked_acting_is_the_same_on_the_fast_path():
    actions = []
    for backend in ("auto", "torch"):
        env = InvalidActionEnvDiscrete(dim=8, n_invalid_actions=4)
        settings = {"learning_starts": 32, "learning_rate": 0.0, "exploration_final_eps": 0.3, "buffer_size": 256}
        model = SVRDQN(
            "MlpPolicy", env, use_masking=True, double_q=False, correction=0, backend=backend, seed=0, **settings
        )
        env.action_space.seed(0)
        actions.append(model.learn(64).replay_buffer.actions)
    np.testing.assert_array_equal(*actions)

import copy
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_vr import SVRDQN, MinAtarCNN, SVRGAdam
from sb3_vr.svrg.rule import NonFiniteGradientError, SVRGSettings
from tests.devices import DEVICES
from tests.svrg.svrg_oracles import LiteralAdam, default_rule, thesis_rule
from tests.toy_envs import DICT, IMAGE, Noise

SMALL = {"buffer_size": 2000, "learning_starts": 40, "batch_size": 8, "seed": 0}
GRID = spaces.Box(0, 1, (10, 10, 4), bool)
MINATAR = {"features_extractor_class": MinAtarCNN, "net_arch": []}


def filled(cls, env="CartPole-v1", policy="MlpPolicy", **settings):
    """A model with 300 random transitions, and no update yet."""
    usual = {"learning_starts": 300, "device": "cpu", "learning_rate": 1e-3, "target_update_interval": 10_000}
    usual |= {"defaults": "dqn"} if issubclass(cls, SVRDQN) else {}
    model = cls(policy, env, **(SMALL | usual | settings))
    model.learn(300).set_logger(Logger(None, []))
    return model


def vector(model):
    return torch.nn.utils.parameters_to_vector(model.q_net.parameters()).detach().cpu().numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (None, {}),
        (None, {"n_steps": 3, "max_grad_norm": 0.1}),
        (None, {"policy_kwargs": {"activation_fn": torch.nn.GELU, "optimizer_class": torch.optim.RMSprop}}),
        (spaces.MultiDiscrete([2, 3]), {}),
        (GRID, {"policy_kwargs": MINATAR}),
        (DICT, {"policy": "MultiInputPolicy"}),
    ],
)
def test_with_both_methods_off_it_is_dqn(space, settings, device):
    stock = filled(DQN, Noise(space) if space is not None else "CartPole-v1", device=device, **settings)
    stock.train(40, 8)
    optimizer_class = type(stock.policy.optimizer)
    env = Noise(space) if space is not None else "CartPole-v1"
    ours = filled(
        SVRDQN, env, double_q=False, optimizer_class=optimizer_class, device=device, snapshot_every=8, **settings
    )
    ours.train(40, 8)
    np.testing.assert_allclose(vector(ours), vector(stock), atol=2e-5 if device == "cpu" else 5e-3)
    assert ours.logger.name_to_value["train/loss"] == pytest.approx(stock.logger.name_to_value["train/loss"], rel=1e-3)


@pytest.fixture
def draws():
    """Every draw from a buffer. A tracer sees them, since a replaced method would be asked for smaller ones."""
    seen = []

    def profile(frame, event, result):
        if event == "return" and frame.f_code is ReplayBuffer._get_samples.__code__:
            seen.append(result)

    sys.setprofile(profile)
    yield seen
    sys.setprofile(None)


def literal_gradient(model, draws):
    """Of the Double DQN loss over rows of ``draws``, with targets from ``model`` as it is."""
    observations, actions, next_observations, dones, rewards = (
        torch.cat(field) for field in list(zip(*draws, strict=True))[:5]
    )
    with torch.no_grad():
        chosen = model.q_net(next_observations).argmax(1, keepdim=True)
        targets = rewards + 0.99 * (1 - dones) * model.q_net_target(next_observations).gather(1, chosen)
    net = copy.deepcopy(model.q_net)

    def gradient(w, rows):
        rows = list(rows)
        torch.nn.utils.vector_to_parameters(torch.tensor(w, dtype=torch.float32, device=model.device), net.parameters())
        loss = torch.nn.functional.smooth_l1_loss(net(observations[rows]).gather(1, actions[rows]), targets[rows])
        return torch.cat([g.ravel() for g in torch.autograd.grad(loss, list(net.parameters()))]).double().cpu().numpy()

    return gradient


def with_other_target(**settings):
    model = filled(SVRDQN, **settings)
    for param in model.q_net_target.parameters():
        param.data.normal_(0, 0.1)
    return model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("activation", [torch.nn.ReLU, torch.nn.ELU])
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_block_equals_the_literal_default_rule(activation, device, backend, draws):
    settings = {"snapshot_every": 6, "policy_kwargs": {"activation_fn": activation}, "device": device}
    model, before = with_other_target(backend=backend, **settings), with_other_target(**settings)
    model.train(6, 8)
    assert [len(draw.actions) for draw in draws] == [48, 96]
    period = (range(48, 144), np.arange(48).reshape(6, 8))
    expected = default_rule(
        vector(before), literal_gradient(before, draws), [period], LiteralAdam(1e-3), refine_mean=True
    )
    np.testing.assert_allclose(vector(model), expected, atol=2e-5)


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_an_update_equals_the_literal_thesis_rule(backend, draws, monkeypatch):
    settings = {"rule": "thesis", "inner_steps": 4, "inner_lr": 0.1, "inner_batch_size": 8, "batch_size": 32}
    model, before = with_other_target(snapshot_every=1, backend=backend, **settings), with_other_target(**settings)
    inner, randint = np.arange(32)[::-1].reshape(4, 8).copy(), np.random.randint
    monkeypatch.setattr(
        np.random, "randint", lambda *a, size, **k: inner if size == (4, 8) else randint(*a, size=size, **k)
    )
    model.train(1, 32)
    expected = thesis_rule(
        vector(before), literal_gradient(before, draws), [(range(32), inner)], LiteralAdam(1e-3), 0.1
    )
    np.testing.assert_allclose(vector(model), expected, atol=2e-5)


def test_no_update_uses_a_replaced_target():
    model = SVRDQN("MlpPolicy", "CartPole-v1", target_update_interval=50, **SMALL)
    drawn_under, used = [], []

    def watch(*_):
        learner = model._engine
        if learner is not None and not drawn_under:
            start, update = learner._start_block, learner._step
            drawn_under.append(None)
            learner._start_block = lambda *args: drawn_under.append(model._n_calls // 50) or start(*args)
            learner._step = lambda rows: used.append((drawn_under[-1], model._n_calls // 50)) or update(rows)
        return True

    model.learn(1500, watch)
    assert all(drawn in (None, now) for drawn, now in used)
    assert len(drawn_under) < len(used) / 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("policy", "make_env", "settings"),
    [
        ("MlpPolicy", lambda: VecNormalize(make_vec_env("CartPole-v1", 3)), {"n_steps": 3, "gradient_steps": -1}),
        ("MlpPolicy", lambda: make_vec_env("FrozenLake-v1"), {"train_freq": (1, "episode"), "gradient_steps": 4}),
        (
            "MlpPolicy",
            Noise,
            {"learning_rate": lambda left: np.float64(1e-3 * left), "tau": 0.1, "target_update_interval": 1},
        ),
        (
            "MlpPolicy",
            Noise,
            {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        ),
        ("MlpPolicy", Noise, {"rule": "thesis", "inner_batch_size": 4, "inner_steps": 2}),
        ("MlpPolicy", Noise, {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.01}}}),
        ("CnnPolicy", lambda: Noise(IMAGE), {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}}}),
        ("MultiInputPolicy", lambda: BitFlippingEnv(4), {"replay_buffer_class": HerReplayBuffer}),
    ],
)
def test_trains_saves_and_continues(policy, make_env, settings, device, tmp_path):
    model = SVRDQN(policy, make_env(), device=device, **(SMALL | settings))
    first = vector(model)
    model.learn(120).save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = SVRDQN.load(tmp_path / "model", make_env(), device=device)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert not np.array_equal(first, vector(model))
    torch.testing.assert_close(loaded.policy.state_dict(), model.policy.state_dict())
    torch.testing.assert_close(
        *(each.policy.optimizer.state_dict()["state"] for each in (loaded, model)), check_device=False
    )
    loaded.learn(60, reset_num_timesteps=False)
    assert {float(state["step"]) for state in loaded.policy.optimizer.state.values()} == {loaded._n_updates}
    assert loaded._n_updates > model._n_updates


def test_her_minibatches_mix_real_and_relabelled_rows():
    model = filled(SVRDQN, BitFlippingEnv(10), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    model.train(1, 8)
    rows = model._engine._draw(model.replay_buffer, 400, 400).observations
    real = rows["desired_goal"].all(axis=1)
    assert abs(real[:100].mean() - real[-100:].mean()) < 0.2 and 0.1 < real.mean() < 0.4


@pytest.mark.parametrize(("saver", "loader", "optimizer"), [(DQN, SVRDQN, SVRGAdam), (SVRDQN, DQN, torch.optim.Adam)])
def test_checkpoints_cross_over(saver, loader, optimizer, tmp_path):
    saved = saver("MlpPolicy", "CartPole-v1", **SMALL).learn(100)
    saved.save(tmp_path / "model")
    loaded = loader.load(tmp_path / "model", saved.env)
    np.testing.assert_array_equal(vector(loaded), vector(saved))
    loaded.learn(100)
    assert type(loaded.policy.optimizer) is optimizer
    assert {float(state["step"]) for state in loaded.policy.optimizer.state.values()} == {2 * saved._n_updates}


def test_load_takes_new_settings_and_refuses_unknown_ones(tmp_path):
    SVRDQN("MlpPolicy", "CartPole-v1", n_steps=3, **SMALL).save(tmp_path / "model")
    loaded = SVRDQN.load(tmp_path / "model", n_steps=5, gamma=0.5, snapshot_every="1e1")
    assert (loaded.replay_buffer.n_steps, loaded.replay_buffer.gamma) == (5, 0.5)
    assert loaded.policy.optimizer.settings.snapshot_every == 10
    with pytest.raises(TypeError, match="double_q"):
        SVRDQN.load(tmp_path / "model", doubleq=False)


def test_weights_set_in_mid_training_are_used():
    model = filled(SVRDQN, learning_rate=0.0)
    model.train(1, 8)
    model.q_net.load_from_vector(np.ones_like(vector(model)))
    model.train(1, 8)
    observations = torch.ones(1, 4)
    torch.testing.assert_close(model._engine.update.online_values(observations), model.q_net(observations))


def test_stock_networks_take_the_numpy_path():
    for env, policy_kwargs, path in (
        (Noise(), {}, "numpy"),
        (Noise(GRID), MINATAR, "numpy"),
        (Noise(IMAGE), {}, "autograd"),
    ):
        model = SVRDQN("MlpPolicy", env, policy_kwargs=policy_kwargs, device="cpu", **SMALL)
        assert model._current_learner().update.path == path


def test_learns_and_logs_less_variance(tmp_path):
    settings = {"n_steps": 5, "learning_rate": 2e-3, "batch_size": 64, "train_freq": 16, "gradient_steps": 8}
    model = SVRDQN(
        "MlpPolicy", "CartPole-v1", target_update_interval=128, seed=0, tensorboard_log=str(tmp_path), **settings
    )
    evaluation = EvalCallback(make_vec_env("CartPole-v1"), n_eval_episodes=1, eval_freq=3000, verbose=0)
    model.learn(6000, [evaluation, CheckpointCallback(3000, str(tmp_path))])
    assert (
        evaluate_policy(SVRDQN.load(tmp_path / "rl_model_6000_steps"), make_vec_env("CartPole-v1", seed=0), 5)[0] > 100
    )
    events = EventAccumulator(str(tmp_path / "SVRDQN_1")).Reload()
    plain, corrected = ([e.value for e in events.Scalars(f"train/grad_variance_{n}")] for n in ("plain", "corrected"))
    assert np.mean(corrected[-10:]) < 0.8 * np.mean(plain[-10:])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings", [{}, {"optimizer_class": "torch.optim.RMSprop"}, {"rule": "thesis", "inner_batch_size": 4}]
)
def test_non_finite_gradient_changes_nothing(settings, device):
    model = filled(SVRDQN, snapshot_every=6, device=device, **settings)
    model.train(6, 8)
    before = copy.deepcopy((model.policy.state_dict(), model.policy.optimizer.state_dict()["state"]))
    model.replay_buffer.rewards[:] = np.nan
    with pytest.raises(NonFiniteGradientError, match="VecCheckNan"):
        model.train(3, 8)
    after = (model.policy.state_dict(), model.policy.optimizer.state_dict()["state"])
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_text_and_numpy_numbers(tmp_path):
    policy_kwargs = {"net_arch": [8]}
    settings = {"learning_rate": "1e-3", "buffer_size": "1e3", "train_freq": np.int64(2), "correction": np.float32(0.5)}
    SVRDQN("MlpPolicy", "CartPole-v1", policy_kwargs=policy_kwargs, seed=np.int64(1), **settings).learn(120).save(
        tmp_path / "m"
    )
    assert SVRDQN.load(tmp_path / "m").policy.optimizer.param_groups[0]["lr"] == 1e-3
    assert policy_kwargs == {"net_arch": [8]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pendulum-v1"}, "Discrete.*Box.*SAC"),
        ({"buffer_size": 10**15}, "buffer_size=.*lower it"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"snapshot_size": 16}, "snapshot_size=16.*batch_size=64"),
        ({"snapshot_size": 10**12}, "10,000,000"),
        ({"rule": "thesis", "inner_batch_size": 99}, "inner_batch_size=99"),
        ({"rule": "thesis", "optimizer_class": torch.optim.Adam}, "needs SVRGAdam"),
        ({"optimizer_class": "Adam"}, "torch.optim.Adam"),
        ({"double_q": "false"}, "True or False"),
        ({"snapshot_evry": 4}, "Did you mean 'snapshot_every'"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SVRDQN("MlpPolicy", **({"env": "CartPole-v1"} | settings))


def test_settings_have_one_home(tmp_path):
    model = filled(SVRDQN, policy_kwargs={"optimizer_kwargs": {"correction": 0.5, "snapshot_every": 4}})
    assert (model.correction, model.snapshot_every) == (0.5, 4)
    model.train(1, 8)
    model.correction, model.snapshot_every = 0, 32
    model.train(1400, 8)
    logged = model.logger.name_to_value
    assert logged["train/grad_variance_corrected"] == pytest.approx(logged["train/grad_variance_plain"], rel=0.01)
    model.save(tmp_path / "model")
    assert SVRDQN.load(tmp_path / "model").policy.optimizer.settings == SVRGSettings(correction=0)
    with pytest.raises(ValueError, match="correction=2"):
        model.correction = 2


def test_returns_follow_n_steps_and_gamma(tmp_path):
    def discounts(model):
        model.learn(60, reset_num_timesteps=False)
        found = model.replay_buffer.sample(200).discounts
        return model.gamma if found is None else pytest.approx(found.min().item())

    model = SVRDQN("MlpPolicy", "CartPole-v1", **SMALL).learn(60)
    model.save(tmp_path / "three")
    model.save_replay_buffer(tmp_path / "buffer")
    model.gamma = 0.5
    assert discounts(model) == 0.125
    model.load_replay_buffer(tmp_path / "buffer")
    assert discounts(model) == 0.125
    model.n_steps = 1
    model.save(tmp_path / "one")
    assert discounts(model) == 0.5 and discounts(SVRDQN.load(tmp_path / "one", model.env)) == 0.5
    assert discounts(SVRDQN.load(tmp_path / "three", model.env, n_steps=1)) == 0.99
    model = SVRDQN("MlpPolicy", "CartPole-v1", n_steps=1, gamma=0.5, **SMALL)
    model.n_steps = 2
    assert discounts(model) == 0.25


def test_a_return_ends_where_the_next_row_does_not_follow():
    model = SVRDQN("MlpPolicy", "CartPole-v1", gamma=0.5, **SMALL | {"buffer_size": 6})
    model.set_logger(Logger(None, []))
    for rows in ([(7, 8), (0, 1), (1, 2), (2, 3)], [(10, 11), (20, 21), (21, 22)]):
        for state, following in rows:
            model.replay_buffer.add(np.full(4, state), np.full(4, following), np.zeros(1), 1.0, False, [{}])
        model.train(1, 8)
    sample = model.replay_buffer.sample(300)
    returns = dict(zip(sample.observations[:, 0].tolist(), sample.rewards[:, 0].tolist(), strict=True))
    assert returns == {0: 1.75, 1: 1.5, 2: 1, 10: 1, 20: 1.5, 21: 1} and not sample.dones.any()

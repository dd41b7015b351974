"""``optimizer_class=SVRGAdam`` in stock models."""

import random
import re
import zipfile

import numpy as np
import pytest
import torch
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_vr import STILE, SVRDQN, SVRGAdam, use_svrg
from sb3_vr.svrg import noise
from sb3_vr.svrg.shadow import optimizers_of
from tests.devices import DEVICES
from tests.toy_envs import DICT, Noise

pytestmark = pytest.mark.filterwarnings("ignore:snapshot_size and snapshot_every")


class CountingSAC(SAC):
    """A user's subclass, with state of its own."""

    def _setup_model(self):
        super()._setup_model()
        self.history = []

    def train(self, gradient_steps, batch_size=64):
        self.history.append(random.random() + np.random.rand())
        super().train(gradient_steps, batch_size)


OFF_POLICY = [DQN, QRDQN, SAC, TD3, DDPG, TQC, CrossQ, CountingSAC]
ON_POLICY = [PPO, RecurrentPPO, MaskablePPO, TRPO, STILE]
ALGORITHMS = OFF_POLICY + ON_POLICY


def make_env(cls):
    if cls is MaskablePPO:
        return InvalidActionEnvDiscrete(dim=5, ep_length=10, n_invalid_actions=2)
    return "CartPole-v1" if cls in (DQN, QRDQN) else "Pendulum-v1"


def build(cls, svrg=None, env=None, policy=None, **settings):
    """With ``svrg`` as SVRGAdam's settings; None leaves the stock optimizer."""
    policy_kwargs = {"net_arch": [16]} if svrg is None else {"net_arch": [16], "optimizer_class": SVRGAdam}
    if svrg:
        policy_kwargs["optimizer_kwargs"] = svrg
    policy_kwargs |= {
        RecurrentPPO: {"lstm_hidden_size": 8},
        QRDQN: {"n_quantiles": 5},
        STILE: {"activation_fn": torch.nn.ELU},  # off the NumPy path, which has a test of its own
    }.get(cls, {})
    if issubclass(cls, OffPolicyAlgorithm):
        defaults = {"learning_starts": 100, "buffer_size": 500, "train_freq": 1, "batch_size": 16}
    else:
        defaults = {"n_steps": 64} | {A2C: {}, TRPO: {"batch_size": 16}}.get(cls, {"batch_size": 16, "n_epochs": 2})
    if cls in (DQN, QRDQN):
        defaults["max_grad_norm"] = 0.1
    policy = policy or ("MlpLstmPolicy" if cls is RecurrentPPO else "MlpPolicy")
    settings = {"seed": 0, "device": "cpu"} | defaults | settings
    return cls(policy, env or make_env(cls), policy_kwargs=policy_kwargs, **settings)


def everything_else(model):
    logs = {k: v for k, v in model.logger.name_to_value.items() if not re.search("grad_variance|svrg|seconds", k)}
    streams = (torch.rand(1, device=model.device).item(), np.random.rand(), random.random())
    entropy = getattr(model, "log_ent_coef", None)
    return logs, streams, model._n_updates, getattr(model, "history", None), entropy and entropy.item()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cls", ALGORITHMS)
def test_zero_weight_repeats_the_adam_run_exactly(cls, device):
    """The extra evaluations all still run. The state dict holds the target networks and batch statistics."""
    stock = build(cls, device=device)
    if cls is STILE and device == "cpu":  # left to choose, it takes Adam's fused kernel, which rounds otherwise
        stock.policy.optimizer.param_groups[0]["foreach"] = False
    expected = everything_else(stock.learn(120))
    ours = build(cls, {"correction": 0, "snapshot_every": 8, "snapshot_size": 64}, device=device).learn(120)
    assert ours.train.source._shadow is not None
    assert everything_else(ours) == expected
    torch.testing.assert_close(ours.policy.state_dict(), stock.policy.state_dict(), rtol=0, atol=0)


def record_steps(model):
    """For each optimizer, the list of its steps' unclipped gradients and noises."""
    records = {}
    for optimizer in optimizers_of(model):
        if isinstance(optimizer, SVRGAdam):
            rows = records[optimizer] = []

            def corrected_step(noise, factor, optimizer=optimizer, rows=rows, original=optimizer.corrected_step):
                params = [param for param in optimizer.parameters() if param.grad is not None]
                gradient = torch.cat([param.grad.ravel() for param in params]) / factor
                rows.append((gradient, torch.cat([noise[param].ravel() for param in params]), factor))
                original(noise, factor)

            optimizer.corrected_step = corrected_step
    return records


def stacked(rows):
    return [torch.stack(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("cls", ON_POLICY)
@pytest.mark.parametrize("kept", [2**24, 500])
def test_on_policy_noise_has_zero_mean_and_lowers_variance(cls, kept, monkeypatch):
    monkeypatch.setattr(noise, "KEPT_GRADIENT_VALUES", kept)
    model = build(cls, {}, **({} if cls is TRPO else {"max_grad_norm": 0.01}))
    [rows] = record_steps(model).values()
    model.learn(64)
    gradients, noises, factors = stacked(rows[4:8])
    assert cls is TRPO or factors.max() < 1
    assert noises.mean(0).norm() < 1e-4 * noises.norm()
    assert (gradients - noises).var(0).sum() < 0.05 * gradients.var(0).sum()


@pytest.mark.parametrize("cls", OFF_POLICY)
def test_off_policy_noise_has_zero_mean_and_lowers_variance(cls):
    model = build(cls, {"snapshot_every": 1000, "snapshot_size": 2048}, learning_rate=1e-5).learn(100)
    records = record_steps(model)
    model.train(gradient_steps=150, batch_size=16)
    for rows in records.values():
        gradients, noises, factors = stacked(rows)
        assert cls not in (DQN, QRDQN) or factors.max() < 1
        # The mean of n independent draws has 1/n of their variance.
        assert noises.mean(0).square().sum() < 6 / len(noises) * noises.var(0).sum()
        assert (gradients - noises).var(0).sum() < 0.1 * gradients.var(0).sum()
    logs = model.logger.name_to_value
    assert logs["train/grad_variance_corrected"] < 0.5 * logs["train/grad_variance_plain"]


@pytest.mark.parametrize("cls", [SAC, TD3, CrossQ])
def test_the_snapshot_does_not_drift(cls):
    model = build(cls, {"snapshot_size": 64}).learn(101)
    shadow = model.train.source._shadow
    before = [tensor.clone() for tensor in shadow._own]
    model.train(gradient_steps=10, batch_size=16)
    torch.testing.assert_close(shadow._own, before, rtol=0, atol=0)


def test_stile_numpy_path_equals_the_link():
    results = []
    for hooked in (False, True):
        model = STILE(
            "MlpPolicy",
            "CartPole-v1",
            n_steps=128,
            n_epochs=2,
            seed=0,
            device="cpu",
            policy_kwargs={"optimizer_class": SVRGAdam},
        )
        if hooked:
            model.policy.action_net.register_forward_hook(lambda *_: None)
        results.append(model.learn(256).policy.state_dict())
        assert (model.train.source._shadow is not None) == hooked
    torch.testing.assert_close(*results)


def test_a2c_is_adam_and_says_so_once():
    stock = build(A2C, use_rms_prop=False).learn(192)
    with pytest.warns(UserWarning, match="exactly Adam's") as caught:
        ours = build(A2C, {}).learn(192)
    assert len(caught) == 1
    torch.testing.assert_close(ours.policy.state_dict(), stock.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("cls", "make", "settings"),
    [
        (
            SAC,
            lambda: BitFlippingEnv(4, continuous=True),
            {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer},
        ),
        (SAC, lambda: VecNormalize(make_vec_env("Pendulum-v1", 2)), {"use_sde": True, "n_steps": 2}),
        (PPO, lambda: VecNormalize(make_vec_env("Pendulum-v1", 2)), {"use_sde": True, "target_kl": 1e-4}),
        (PPO, lambda: Noise(DICT), {"policy": "MultiInputPolicy"}),
        (DQN, lambda: make_vec_env(lambda: Noise(DICT), 2), {"policy": "MultiInputPolicy"}),
    ],
)
def test_other_set_ups(cls, make, settings):
    logs = build(cls, {}, make(), **settings).learn(150).logger.name_to_value
    assert logs["train/grad_variance_corrected"] < logs["train/grad_variance_plain"]


@pytest.mark.parametrize("cls", [DQN, SAC, PPO])
def test_files_and_continuing(cls, tmp_path):
    build(cls).learn(120).save(tmp_path / "adam")
    model = build(cls, {})
    evaluation = EvalCallback(make_vec_env(make_env(cls)), eval_freq=110, n_eval_episodes=1, verbose=0)
    model.learn(120, [evaluation, CheckpointCallback(110, str(tmp_path), save_replay_buffer=True)])
    checkpoint = tmp_path / "rl_model_110_steps.zip"
    assert checkpoint.stat().st_size < (tmp_path / "adam.zip").stat().st_size + 3000
    assert b'"train"' not in zipfile.ZipFile(checkpoint).read("data")
    loaded = cls.load(checkpoint)
    loaded.set_env(make_vec_env(make_env(cls)))
    if cls is not PPO:
        assert b"sb3_vr" not in (tmp_path / "rl_model_replay_buffer_110_steps.pkl").read_bytes()
        loaded.load_replay_buffer(tmp_path / "rl_model_replay_buffer_110_steps.pkl")
    loaded.learn(10, reset_num_timesteps=False)
    loaded.set_parameters(tmp_path / "adam.zip")
    logs = loaded.learn(10, reset_num_timesteps=False).logger.name_to_value
    assert logs["train/grad_variance_corrected"] < logs["train/grad_variance_plain"]


@pytest.mark.parametrize("cls", [TD3, PPO, SVRDQN])
def test_switching_an_adam_checkpoint(cls, tmp_path):
    stock = build(cls, env="CartPole-v1", optimizer_class=torch.optim.Adam) if cls is SVRDQN else build(cls)
    stock.learn(120).save(tmp_path / "adam")
    switched = use_svrg(cls.load(tmp_path / "adam", stock.env, device="cpu"), snapshot_every=4)
    for old, new in zip(optimizers_of(stock), optimizers_of(switched), strict=True):
        torch.testing.assert_close(new.state_dict()["state"], old.state_dict()["state"])
        assert new.param_groups[0]["eps"] == old.param_groups[0]["eps"]
    switched.learn(120).save(tmp_path / "svrg")
    assert {optimizer.settings.snapshot_every for optimizer in optimizers_of(cls.load(tmp_path / "svrg"))} == {4}


def test_an_optimizer_put_in_by_hand_needs_the_explicit_link():
    model = build(PPO)
    model.policy.optimizer = SVRGAdam(model.policy.parameters())
    with pytest.raises(RuntimeError, match="use_svrg"):
        model.learn(64)
    assert "train/grad_variance_plain" in use_svrg(model).learn(64).logger.name_to_value


def test_nothing_is_patched_outside_the_model():
    before = dict(vars(PPO))
    model = build(PPO, {}).learn(64)
    assert dict(vars(PPO)) == before and "get" not in vars(model.rollout_buffer)
    assert "train" not in vars(build(PPO))


@pytest.mark.parametrize(("draws", "steps", "message"), [(0, 1, "not from"), (2, 1, "twice"), (1, 2, "more than once")])
def test_models_that_it_cannot_serve(draws, steps, message):
    class Odd(DQN):
        def train(self, gradient_steps, batch_size):
            for _ in range(draws):
                self.replay_buffer.sample(batch_size)
            for _ in range(steps):
                self.policy.optimizer.zero_grad()
                self.q_net(torch.ones(1, 4)).sum().backward()
                self.policy.optimizer.step()

    model = build(Odd, {}, "CartPole-v1").learn(100)
    model.set_logger(Logger(None, []))
    with pytest.raises(RuntimeError, match=f"cannot serve Odd.*{message}"):
        model.train(1, 16)


def test_a_setting_without_effect_is_named():
    with pytest.warns(UserWarning, match="snapshot_size.*no effect on PPO"):
        build(PPO, {"snapshot_size": 512}).learn(64)


def test_refusals():
    with pytest.raises(ValueError, match="SVRDQN"):
        build(PPO, {"rule": "thesis"}).learn(64)
    with pytest.raises(ValueError, match="without a torch optimizer"):
        use_svrg(ARS("MlpPolicy", "CartPole-v1"))


@pytest.mark.parametrize(
    ("cls", "network", "rows"),
    [
        (DQN, {}, 2048),
        (SVRDQN, {}, 2048),
        (QRDQN, {"n_quantiles": 25}, 2048),
        (QRDQN, {"n_quantiles": 100}, 512),
    ],
)
def test_a_snapshot_takes_more_rows_where_they_are_cheap(cls, network, rows):
    policy_kwargs = {"optimizer_class": SVRGAdam} | network
    own = {"defaults": "dqn"} if cls is SVRDQN else {}
    model = cls("MlpPolicy", "CartPole-v1", buffer_size=200, policy_kwargs=policy_kwargs, **own).learn(100)
    sizes, sample = [], model.replay_buffer.sample
    model.replay_buffer.sample = lambda size, **kwargs: sizes.append(size) or sample(size, **kwargs)
    model.train(gradient_steps=32, batch_size=32)
    assert sum(sizes) == pytest.approx(32 * 32 + rows, abs=2)  # in passes of equal size

"""What users do to a model, before and during ``learn``. With its method off, ours must end with stock's weights."""

import copy
import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import ReplayBuffer, ReplayBufferSamples, RolloutBuffer
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_vr import STILE, SVRDQN, SVRGAdam

ON = {"n_steps": 32, "batch_size": 16, "n_epochs": 2, "ent_coef": 0.01, "learning_rate": 1e-3}
OFF = {"learning_starts": 16, "batch_size": 8, "target_update_interval": 20, "buffer_size": 200, "learning_rate": 1e-3}
UNCORRECTED = {"optimizer_class": SVRGAdam, "optimizer_kwargs": {"correction": 0, "snapshot_every": 4}}
OURS = {
    "STILE": (PPO, STILE, {"nu": 0}, {}),
    "SVRDQN": (DQN, SVRDQN, {"defaults": "dqn", "double_q": False, "optimizer_class": torch.optim.Adam}, {}),
    "SVRGAdam in DQN": (DQN, DQN, {}, UNCORRECTED),
    "SVRGAdam in PPO": (PPO, PPO, {}, {"optimizer_class": SVRGAdam, "optimizer_kwargs": {"correction": 0}}),
}


def build(algorithm, policy_kwargs=None, policy="MlpPolicy", env="CartPole-v1", **settings):
    usual = ON if issubclass(algorithm, PPO) else OFF
    policy_kwargs = {"net_arch": [8, 8]} | (policy_kwargs or {})
    return algorithm(policy, env, seed=0, device="cpu", policy_kwargs=policy_kwargs, **usual | settings)


def layers(model):
    return model.policy.mlp_extractor.policy_net if isinstance(model, PPO) else model.q_net.q_net


def head(model):
    return model.policy.action_net if isinstance(model, PPO) else model.q_net.q_net[-1]


def override(owner, name, change):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: change(original(*args, **kwargs)))


def own_step(model):
    model.policy.optimizer.zero_grad()
    layers(model)[0].weight.square().sum().backward()
    torch.optim.SGD(layers(model).parameters(), lr=0.1).step()


def override_policy(model):
    if isinstance(model, PPO):
        override(model.policy, "evaluate_actions", lambda out: (out[0] * 2, *out[1:]))
    else:
        override(model.policy, "_predict", lambda actions: 1 - actions)


def override_buffer(model):
    if isinstance(model, PPO):
        override(model.rollout_buffer, "_get_samples", lambda batch: batch._replace(returns=-batch.returns))
    else:
        override(model.replay_buffer, "sample", lambda batch: batch._replace(rewards=-batch.rewards))


class Halved(RolloutBuffer):
    def get(self, batch_size=None):
        yield next(super().get(batch_size))


class Distinct(ReplayBuffer):
    def sample(self, batch_size, env=None):
        return self._get_samples(np.random.choice(self.size(), batch_size, replace=False), env)


def assign_buffer(model):
    name, kind = ("rollout_buffer", Halved) if isinstance(model, PPO) else ("replay_buffer", Distinct)
    buffer = object.__new__(kind)
    buffer.__dict__ = vars(getattr(model, name))
    setattr(model, name, buffer)


def rule_out_an_action(model):
    if isinstance(model, PPO):
        head(model).bias.data[0] = -torch.inf
    else:
        for network in (model.q_net, model.q_net_target):
            network.register_forward_hook(lambda _, __, values: values + torch.tensor([-torch.inf, 0]))
        model.replay_buffer.actions[:] = 1
        model.action_space.sample = lambda: 1


def add_a_layer(model):
    layers(model)[1] = nn.PReLU()
    model.policy.optimizer.add_param_group({"params": layers(model)[1].parameters()})
    if isinstance(model, DQN):
        model.q_net_target.q_net[1] = nn.PReLU()


CHANGES = {
    "freeze": lambda model: layers(model)[0].requires_grad_(False),
    "replace a layer": lambda model: layers(model).__setitem__(2, nn.Linear(8, 8)),
    "replace an activation": lambda model: layers(model).__setitem__(1, nn.Sigmoid()),
    "add a layer": add_a_layer,
    "assign weights": lambda model: setattr(head(model).weight, "data", torch.eye(2, 8)),
    "forward hook": lambda model: layers(model)[0].register_forward_hook(lambda _, __, out: -out),
    "pre hook": lambda model: layers(model)[0].register_forward_pre_hook(lambda _, inputs: inputs[0] * 3),
    "gradient hook": lambda model: layers(model)[0].weight.register_hook(lambda gradient: -gradient),
    "accumulation hook": lambda model: head(model).weight.register_post_accumulate_grad_hook(
        lambda weight: weight.grad.neg_() is None or None
    ),
    "step hook": lambda model: model.policy.optimizer.register_step_post_hook(
        lambda *_: head(model).weight.data.mul_(0.9)
    ),
    "weight decay": lambda model: model.policy.optimizer.param_groups[0].update(weight_decay=1.0),
    "betas": lambda model: model.policy.optimizer.param_groups[0].update(betas=(0.1, 0.5)),
    "clear the optimizer": lambda model: model.policy.optimizer.state.clear() or own_step(model),
    "replace the optimizer": lambda model: setattr(
        model.policy, "optimizer", torch.optim.SGD(layers(model).parameters(), lr=1.0, momentum=0.9)
    ),
    "reload": lambda model: model.set_parameters(copy.deepcopy(model.get_parameters())) or own_step(model),
    "method on the policy": override_policy,
    "method on a layer": lambda model: override(layers(model)[0], "forward", torch.sin),
    "method on the buffer": override_buffer,
    "assign a buffer": assign_buffer,
    "compile": lambda model: setattr(model, "policy", torch.compile(model.policy, backend="eager")) or own_step(model),
    "-inf": rule_out_an_action,
    "settings": lambda model: vars(model).update(gamma=0.5, batch_size=4, max_grad_norm=1e-6, vf_coef=3),
}


def weights(model, change=None, at=0, steps=96):
    def callback(*_):
        if change and model.num_timesteps == at:
            change(model)
        return True

    callback()
    return model.learn(steps, callback).policy.parameters_to_vector()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("at", [0, 45])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", OURS)
def test_a_change_is_honoured(name, change, at):
    if change == "compile" and (at or name not in ("STILE", "SVRDQN")) and issubclass(OURS[name][0], PPO):
        pytest.skip("tracing takes seconds, and the other cases cover it")
    stock, ours, settings, policy_kwargs = OURS[name]
    expected = weights(build(stock), CHANGES[change], at)
    model = build(ours, policy_kwargs, **settings)
    np.testing.assert_allclose(weights(model, CHANGES[change], at), expected, atol=2e-5)
    assert np.isfinite(model.logger.name_to_value.get("train/loss", 0))


@pytest.mark.parametrize("name", OURS)
def test_a_thawed_layer_learns_and_the_fast_path_returns(name):
    def run(model):
        layers(model)[0].requires_grad_(False)
        return weights(
            model, lambda model: layers(model)[0].requires_grad_(True), at=20 if type(model) in (PPO, STILE) else 10
        )

    stock, ours, settings, policy_kwargs = OURS[name]
    expected, model = run(build(stock)), build(ours, policy_kwargs, **settings)
    np.testing.assert_allclose(run(model), expected, atol=2e-5)
    assert model.logger.name_to_value.get("backend/path", "numpy") == "numpy"


@pytest.mark.parametrize("algorithm", [STILE, SVRDQN])
def test_the_log_says_which_path_runs_and_why(algorithm, monkeypatch):
    def logged(model):
        values = model.learn(32, log_interval=None).logger.name_to_value
        return values["backend/path"], values["backend/reason"]

    model = build(algorithm)
    assert logged(model) == ("numpy", "the model is plain")
    assert logged(build(algorithm, backend="torch")) == ("torch", "backend='torch'")
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert logged(model)[1].endswith("has a hook")
    monkeypatch.setattr(nn.Linear, "forward", lambda self, rows: rows @ self.weight.T)
    assert logged(model) == ("torch", "Linear.forward is replaced")
    with pytest.raises(ValueError, match="backend='jax'"):
        build(algorithm, backend="jax")


@pytest.mark.parametrize("algorithm", [STILE, SVRDQN])
@pytest.mark.parametrize("change", ["freeze", "gradient hook", "weight decay", "assign a buffer", "-inf"])
def test_with_the_method_on_both_paths_honour_it_alike(algorithm, change):
    # A block that is in hand when the change comes is dropped on one path only.
    settings = {"snapshot_every": 1} if algorithm is SVRDQN else {"stitching": False}
    fast, plain = (weights(build(algorithm, backend=b, **settings), CHANGES[change], 45) for b in ("auto", "torch"))
    np.testing.assert_allclose(fast, plain, atol=1e-4)


@pytest.mark.parametrize("algorithm", [DQN, PPO, SVRDQN])
def test_svrg_moves_no_weight_whose_gradient_is_masked(algorithm):
    model = build(algorithm, {"optimizer_class": SVRGAdam})
    weight = layers(model)[0].weight
    weight.register_hook(torch.zeros_like)
    before = weight.detach().clone()
    model.learn(96)
    assert torch.equal(weight, before)


@pytest.mark.parametrize("algorithm", [STILE, SVRDQN])
def test_a_pickled_model_trains_on_alike(algorithm):
    def run(model):
        model.set_random_seed(0)
        return weights(model)

    model = build(algorithm)
    np.testing.assert_array_equal(run(pickle.loads(pickle.dumps(model))), run(model))


class Squashing(ActorCriticPolicy):
    def _build(self, schedule):
        self.action_dist, self._squash_output = SquashedDiagGaussianDistribution(1), True
        super()._build(schedule)


def test_a_squashing_policy():
    stock = weights(build(PPO, policy=Squashing, env="Pendulum-v1"))
    np.testing.assert_allclose(weights(build(STILE, policy=Squashing, env="Pendulum-v1", nu=0)), stock, atol=2e-5)


Batch = namedtuple("Batch", [*ReplayBufferSamples._fields, "rows"])


class Prioritised(ReplayBuffer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.priorities, self.draws, self.rng = np.ones(self.buffer_size), 0, np.random.default_rng(0)

    def sample(self, batch_size, env=None):
        self.draws += 1
        shares = self.priorities[: self.size()]
        rows = self.rng.choice(self.size(), batch_size, replace=False, p=shares / shares.sum())
        return Batch(*self._get_samples(rows, env), rows)

    def importance(self, rows):
        return torch.tensor(1 / self.priorities[rows, None], dtype=torch.float32)

    def update(self, rows, errors):
        self.priorities[rows] = errors + 1


class PrioritisedDQN(DQN):
    def train(self, gradient_steps, batch_size=100):
        buffer = self.replay_buffer
        assert isinstance(buffer, Prioritised)
        batch = buffer.sample(batch_size)
        errors = self.q_net(batch.observations).gather(1, batch.actions) - batch.rewards
        loss = (buffer.importance(batch.rows) * errors.square()).mean()
        buffer.update(batch.rows, errors.detach().abs().numpy()[:, 0])
        buffer.priorities[batch.rows] += 0.5
        self.policy.optimizer.zero_grad()
        loss.backward()
        self.policy.optimizer.step()


def test_svrgadams_frozen_copy_leaves_the_buffer_alone():
    def run(policy_kwargs):
        model = build(PrioritisedDQN, policy_kwargs, replay_buffer_class=Prioritised)
        return weights(model), model.replay_buffer.priorities, model.replay_buffer.draws

    for ours, stock in zip(run(UNCORRECTED), run({}), strict=True):
        np.testing.assert_allclose(ours, stock, atol=1e-5)

"""The pieces of an update: targets, losses, NumPy passes and the fused step."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from sb3_vr import STILE
from sb3_vr.common.features import encode_states
from sb3_vr.dqn import td
from sb3_vr.fast.dense import DenseNet, NormalisedReLU, is_dense
from sb3_vr.fast.stepper import FusedStepper, Stepper, make_stepper
from sb3_vr.stile import ppo
from sb3_vr.svrg.optimizer import SVRGOptimizer


def test_td_targets_by_hand():
    rewards, terminated = torch.tensor([[1.0], [2.0]]), torch.tensor([[0.0], [1.0]])
    target, online = torch.tensor([[10.0, 20.0], [5.0, 6.0]]), torch.tensor([[3.0, 1.0], [0.0, 1.0]])
    assert td.td_targets(rewards, terminated, 0.5, target, None).tolist() == [[11], [2]]
    assert td.td_targets(rewards, terminated, 0.5, target, online).tolist() == [[6], [2]]


def test_huber_by_hand():
    errors = torch.tensor([[0.5, 9.0], [7.0, -3.0]])
    weights = td.action_mask(torch.tensor([[0], [1]]), 2) / 2
    assert td.huber_loss(errors, weights) == (0.125 + 2.5) / 2
    assert td.huber_derivative(errors, weights).tolist() == [[0.25, 0], [0, -0.5]]


def test_advantages_by_hand():
    # Deltas are 1 + 1 - 1, 2 + 0 - 2 and 3 + 2 - 1; the second step ends a trajectory.
    result = ppo.advantages(
        np.array([1.0, 2, 3]), np.array([1.0, 1, 1]), np.array([2.0, 0, 4]), np.array([False, True, True]), 0.5, 0.5
    )
    assert result.tolist() == [1 + 0.25 * 1, 1, 4]


def test_each_stream_is_clipped_apart():
    ratio, true, imitation = torch.tensor([1.5, 0.5]), torch.tensor([1.0, 1.0]), torch.tensor([-1.0, -2.0])
    expected = [0.75 * 1.2 - 0.25 * 1.5, 0.75 * 0.5 - 0.25 * 2 * 0.8]
    assert ppo.mixed_objective(ratio, true, imitation, 0.25, 0.2).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, NormalisedReLU])
@pytest.mark.parametrize(("rows", "width"), [(1, 8), (128, 256)])
def test_numpy_passes_equal_autograd(activation, rows, width):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, 3))
    gradients = {param: torch.zeros_like(param) for param in net.parameters()}
    inputs, delta = torch.randn(rows, 5), torch.randn(rows, 3) / rows
    dense = DenseNet(list(net), gradients)
    torch.testing.assert_close(torch.from_numpy(dense.forward(inputs.numpy())), net(inputs))
    dense.backward(delta.numpy())
    net(inputs).backward(delta)
    torch.testing.assert_close(list(gradients.values()), [param.grad for param in net.parameters()])


def test_other_layers_are_left_to_autograd():
    tied = nn.Linear(2, 2)
    assert is_dense([nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)])
    for layers in ([tied, nn.ReLU(), tied], [nn.Linear(2, 2).double()], [nn.Linear(2, 2), nn.GELU(), nn.Linear(2, 2)]):
        assert not is_dense(layers)


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, SVRGOptimizer])
@pytest.mark.parametrize("max_norm", [0.5, np.inf])
def test_fused_step_equals_the_optimizers_own(optimizer_class, max_norm):
    results, layer = [], nn.Linear(4, 3)
    for kind in (Stepper, FusedStepper):
        params, generator = list(copy.deepcopy(layer).parameters()), torch.Generator().manual_seed(0)
        optimizer = optimizer_class(params, lr=0.01)
        for _ in range(2):  # the second stepper takes over the first one's state
            stepper = kind(params, optimizer)
            stepper.begin()
            for _ in range(4):
                noise = torch.randn(15, generator=generator)
                stepper.gradient.copy_(0.7 * noise + torch.randn(15, generator=generator))
                stepper.step(max_norm, noise if optimizer_class is SVRGOptimizer else None)
            stepper.finish()
        results.append((params, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*results)


def test_only_plain_adam_is_fused():
    params = list(nn.Linear(2, 2).parameters())
    assert type(make_stepper(params, torch.optim.Adam(params))) is FusedStepper
    for optimizer in (torch.optim.RMSprop(params), torch.optim.AdamW(params), torch.optim.Adam(params, amsgrad=True)):
        assert type(make_stepper(params, optimizer)) is Stepper


@pytest.mark.parametrize("shape", [(1, 36, 36), (4, 84, 84), (13, 7, 3), (10, 10, 4)])
def test_images_are_averaged_as_torch_pools_them(shape):
    images = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    first = torch.tensor(images).float() if shape[0] < shape[2] else torch.tensor(images).float().permute(0, 3, 1, 2)
    expected = torch.nn.functional.adaptive_avg_pool2d(first, [min(side, 10) for side in first.shape[2:]])
    encoded = encode_states(gym.spaces.Box(0, 255, shape, np.uint8), images)
    np.testing.assert_allclose(encoded, expected.flatten(1), rtol=1e-5)


@pytest.mark.parametrize(
    ("env", "settings"), [("CartPole-v1", {}), ("Pendulum-v1", {}), ("Pendulum-v1", {"use_sde": True})]
)
def test_cloning_in_numpy_equals_autograd(env, settings):
    weights = []
    for backend in ("auto", "torch"):
        model = STILE("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0, backend=backend, device="cpu", **settings)
        steps = np.random.default_rng(0).normal(size=(9, *model.observation_space.shape))
        model.add_demonstrations([(steps, [model.action_space.sample() for _ in steps], np.full(9, 1e3))])
        weights.append(torch.nn.utils.parameters_to_vector(model.learn(128).policy.parameters()))
        assert model.logger.name_to_value["stile/demonstration_loss"] > 0
    torch.testing.assert_close(*weights, atol=2e-4, rtol=1e-3)


def test_large_products_on_several_threads_equal_those_on_one():
    layers = [torch.nn.Linear(300, 300), torch.nn.ReLU(), torch.nn.Linear(300, 300)]
    rows, results, before = torch.randn(64, 300).numpy(), [], torch.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            gradients = {param: torch.zeros_like(param) for layer in layers for param in layer.parameters()}
            network = DenseNet(layers, gradients)
            network.backward(network.forward(rows))
            results.append(list(gradients.values()))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)

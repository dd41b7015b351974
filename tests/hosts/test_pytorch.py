"""torch's private kernels: each is there, and the public way serves where it is not."""

import copy

import pytest
import torch
from torch import nn

from sb3_vr import STILE, SVRDQN
from sb3_vr.hosts import TORCH_COMPILER, pytorch

PROBES = (pytorch.has_fused_adam, pytorch.has_foreach_copy, pytorch.has_onednn_layer)


@pytest.fixture(autouse=True)
def probed_afresh():
    yield
    for probe in PROBES:
        probe.cache_clear()


def test_the_kernels_are_there():
    assert pytorch.has_fused_adam() and pytorch.has_foreach_copy()
    assert pytorch.has_onednn_layer() == torch.backends.mkldnn.is_available()
    assert __import__(TORCH_COMPILER)


def missing(*_, **__):
    raise AttributeError


@pytest.mark.parametrize("kernel", [missing, lambda only_one: None, lambda *_, **__: torch.zeros(2, 4)])
@pytest.mark.parametrize(
    "build",
    [
        lambda: STILE("MlpPolicy", "Pendulum-v1", n_steps=64, n_epochs=1, seed=0),
        lambda: SVRDQN("MlpPolicy", "CartPole-v1", learning_starts=40, policy_kwargs={"net_arch": [128, 128]}, seed=0),
    ],
)
def test_a_missing_or_changed_kernel_changes_no_result(build, kernel, monkeypatch):
    expected = build().learn(64).policy.state_dict()
    for name in ("_fused_adam", "_foreach_copy", "_onednn_layer"):
        monkeypatch.setattr(pytorch, name, kernel)
    for probe in PROBES:
        probe.cache_clear()
    assert not any(probe() for probe in PROBES)
    torch.testing.assert_close(build().learn(64).policy.state_dict(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "method",
    [
        "register_forward_hook",
        "register_forward_pre_hook",
        "register_full_backward_hook",
        "register_full_backward_pre_hook",
        "register_step_pre_hook",
        "register_step_post_hook",
        "register_hook",
    ],
)
def test_every_kind_of_hook_is_seen(method):
    layer = nn.Linear(1, 1)
    [owner] = [each for each in (layer, layer.weight, torch.optim.Adam(layer.parameters())) if hasattr(each, method)]
    assert not pytorch.has_hooks(owner)
    handle = getattr(owner, method)(print)
    assert pytorch.has_hooks(owner)
    handle.remove()
    assert not pytorch.has_hooks(owner)


def test_a_tensor_with_a_history_is_copied_without_it():
    doubled = torch.ones(1, requires_grad=True) * 2
    with pytorch.DetachOnCopy():
        [twin] = copy.deepcopy([doubled])
    assert twin.item() == 2 and twin.grad_fn is None

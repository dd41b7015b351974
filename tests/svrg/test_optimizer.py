import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_vr import SVRGAdam
from sb3_vr.svrg import rule as svrg
from sb3_vr.svrg.rule import NonFiniteGradientError
from tests.devices import DEVICES
from tests.svrg.svrg_oracles import LiteralAdam, default_rule, thesis_rule

RNG = np.random.default_rng(0)
X = RNG.normal(size=(256, 5))
Y = X @ RNG.normal(size=5) + RNG.normal(size=256)
ALL = np.arange(256)


def gradient(w, rows):
    return 2 * X[rows].T @ (X[rows] @ w - Y[rows]) / len(rows)


def periods(count, length, seed=0):
    rng = np.random.default_rng(seed)
    return [(ALL, rng.integers(256, size=(length, 8))) for _ in range(count)]


def weights(dtype=torch.float64, device="cpu"):
    return [torch.zeros(size, dtype=dtype, device=device, requires_grad=True) for size in (2, 3)]


def closure(params, rows):
    def evaluate():
        w = torch.cat(params)
        loss = (torch.tensor(X[rows]).to(w) @ w - torch.tensor(Y[rows]).to(w)).abs().square().mean()
        loss.backward()
        return loss

    return evaluate


def run(optimizer, params, schedule):
    for snapshot_rows, minibatches in schedule:
        optimizer.snapshot(closure(params, snapshot_rows))
        for rows in minibatches:
            optimizer.step(closure(params, rows))
    return torch.cat(params).detach().cpu()


def run_adam(params, batches, **settings):
    adam = torch.optim.Adam(params, **settings)
    for rows in batches:
        adam.zero_grad()
        adam.step(closure(params, rows))
    return torch.cat(params).detach()


@pytest.mark.parametrize(("g", "expected"), [([1.0, 1.0], 0.5), ([5.0, 0.0], 1.0), ([-1.0, 3.0], 0.0)])
def test_weight_by_hand(g, expected):
    assert svrg.correction_weight(torch.tensor(g), torch.tensor([2.0, 0.0])) == expected


def test_no_noise_has_no_weight():
    assert svrg.correction_weight(torch.ones(2), torch.zeros(2)) == 0


def test_variance_meter_on_known_noise():
    meter, generator = svrg.VarianceMeter(), torch.Generator().manual_seed(0)
    meter.new_snapshot(0.1)
    for _ in range(700):
        noise = torch.randn(400, generator=generator)
        meter.observe(3 + noise, 3 + noise / 2, 0.5)
    expected = {"grad_variance_plain": 400, "grad_variance_corrected": 400 / 4 + 400 * 0.25 * 0.1}
    assert meter.read() == pytest.approx(expected, rel=0.05)


@given(st.integers(0, 99), st.sampled_from([None, 0.3, 1.0]), st.sampled_from([0.0, 0.1]))
def test_default_rule_equals_its_oracle(seed, correction, decay):
    params, schedule = weights(), periods(2, 5, seed)
    result = run(SVRGAdam(params, 0.05, correction=correction, weight_decay=decay), params, schedule)
    np.testing.assert_allclose(
        result, default_rule(np.zeros(5), gradient, schedule, LiteralAdam(0.05), correction, decay)
    )


@given(st.integers(0, 99), st.integers(1, 5))
def test_thesis_rule_equals_its_oracle(seed, steps):
    params, schedule = weights(), periods(3, steps, seed)
    result = run(SVRGAdam(params, 0.05, rule="thesis", inner_steps=steps, inner_lr=0.02), params, schedule)
    np.testing.assert_allclose(result, thesis_rule(np.zeros(5), gradient, schedule, LiteralAdam(0.05), 0.02))


def test_one_inner_step_is_adam_on_the_batch():
    params = weights()
    result = run(SVRGAdam(params, 0.05, rule="thesis", inner_steps=1), params, periods(5, 1))
    torch.testing.assert_close(result, run_adam(weights(), [ALL] * 5, lr=0.05))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"amsgrad": True},
        {"maximize": True, "weight_decay": 0.1},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
)
def test_zero_weight_is_adam(settings):
    params, schedule = weights(), periods(1, 10)
    result = run(SVRGAdam(params, 0.05, correction=0, **settings), params, schedule)
    assert torch.equal(result, run_adam(weights(), schedule[0][1], lr=0.05, **settings))


def test_goes_far_below_adams_noise_floor():
    params, schedule = weights(), periods(25, 32)
    best = np.linalg.lstsq(X, Y, rcond=None)[0]
    ours = run(SVRGAdam(params, 0.03), params, schedule).numpy()
    adams = run_adam(weights(), np.concatenate([batches for _, batches in schedule]), lr=0.03).numpy()
    assert np.sum((ours - best) ** 2) < 1e-6 * np.sum((adams - best) ** 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.complex64])
def test_dtypes_and_devices(dtype, device):
    params, schedule = weights(dtype, device), periods(2, 5)
    result = run(SVRGAdam(params, 0.05, eps=1e-3), params, schedule)
    expected = default_rule(np.zeros(5), gradient, schedule, LiteralAdam(0.05, eps=1e-3))
    np.testing.assert_allclose(result.real.double(), expected, atol=0.03)


def test_groups_schedulers_and_idle_parameters():
    params, idle, frozen = weights(), torch.ones(2, requires_grad=True), torch.ones(2)
    groups = [{"params": [params[0], idle, frozen]}, {"params": params[1:], "lr": 0.0}]
    optimizer = SVRGAdam(groups, 0.1, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.0)
    first = run(optimizer, params, periods(1, 3))
    scheduler.step()
    assert first[:2].all() and not first[2:].any()
    assert torch.equal(run(optimizer, params, periods(1, 3)), first)
    assert idle.tolist() == frozen.tolist() == [1, 1]


@pytest.mark.parametrize("rule", ["default", "thesis"])
def test_resumes_in_mid_period_from_a_weights_only_file(rule):
    params, [(rows, minibatches)] = weights(), periods(1, 6)
    settings = {"rule": rule, "inner_steps": np.int64(6), "eps": "1e-6", "betas": np.array([0.8, 0.9])}
    optimizer = SVRGAdam(params, np.float32(0.05), **settings)
    run(optimizer, params, [(rows, minibatches[:3])])
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    copies = copy.deepcopy(params)
    resumed = SVRGAdam(copies, **settings)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for batch in minibatches[3:]:
        optimizer.step(closure(params, batch))
        resumed.step(closure(copies, batch))
    assert torch.equal(torch.cat(params), torch.cat(copies))


def test_both_evaluations_draw_the_same_dropout():
    weight, masks = torch.ones(50, requires_grad=True), []

    def evaluate():
        masks.append(torch.nn.functional.dropout(weight).ne(0))
        (weight * masks[-1]).sum().backward()

    optimizer = SVRGAdam([weight])
    optimizer.snapshot(evaluate)
    optimizer.step(evaluate)
    assert torch.equal(masks[1], masks[2]) and not torch.equal(masks[0], masks[1])


def test_never_passes_adam_off_as_svrg():
    params = weights()
    optimizer = SVRGAdam(params)
    closure(params, ALL)()
    with pytest.raises(RuntimeError, match=r"snapshot\(closure\).*use_svrg"):
        optimizer.step()
    with pytest.raises(RuntimeError, match="no snapshot"):
        optimizer.step(closure(params, ALL))
    assert not torch.cat(params).any()


@pytest.mark.parametrize("rule", ["default", "thesis"])
@pytest.mark.parametrize("method", ["step", "snapshot"])
def test_non_finite_gradient_changes_nothing(rule, method):
    params = weights()
    optimizer = SVRGAdam(params, 0.05, rule=rule, inner_steps=3)
    run(optimizer, params, periods(1, 3))
    optimizer.snapshot(closure(params, ALL))
    before = copy.deepcopy((params, optimizer.state_dict()["state"]))
    with pytest.raises(NonFiniteGradientError):
        getattr(optimizer, method)(lambda: (torch.cat(params).sum() * torch.nan).backward())
    torch.testing.assert_close((params, optimizer.state_dict()["state"]), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": -1}, "lr=-1"),
        ({"betas": (0.9, 1)}, r"betas\[1\]=1"),
        ({"correction": 2}, "correction=2"),
        ({"rule": "svrg"}, "'default', 'thesis'"),
        ({"snapshot_every": 0}, "snapshot_every=0"),
        ({"snapshot_sise": 9}, "Did you mean 'snapshot_size'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SVRGAdam(weights(), **settings)

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, TD3

from sb3_vr import SVRDQN, SVRGAdam
from sb3_vr.svrg import pauses
from sb3_vr.svrg.rule import SVRGSettings, VarianceMeter


def meter_removing(share):
    meter = VarianceMeter()
    for sign in (1, -1):
        meter.observe(torch.tensor([sign * 1.0]), torch.tensor([sign * (1 - share) ** 0.5]), 0.0)
    return meter


def snapshots_taken(share, updates, settings):
    schedule, taken = pauses.Pauses(), []
    for _ in range(updates // 32):
        taken.append(schedule.review(meter_removing(share), settings))
        schedule.count(32, VarianceMeter())
    return taken


def test_pauses_double_while_little_is_removed():
    taken = snapshots_taken(0.1, 128 * 64, SVRGSettings())
    assert taken[::4] == [True, *[False] * 20, True, *[False] * 40, True, False]


@pytest.mark.parametrize(("share", "correction"), [(0.5, None), (0.0, 1.0)])
def test_snapshots_that_pay_or_are_asked_for_go_on(share, correction):
    assert all(snapshots_taken(share, 1000, SVRGSettings(correction=correction)))


@pytest.mark.parametrize("gradient_steps", [1, 25])
@pytest.mark.parametrize(("algorithm", "env"), [(TD3, "Pendulum-v1"), (DQN, "CartPole-v1"), (SVRDQN, "CartPole-v1")])
def test_a_model_pauses_says_so_and_tries_again(algorithm, env, gradient_steps, monkeypatch):
    for name, value in (("LEAST_REMOVED", 2), ("TRIAL", 8), ("FIRST_PAUSE", 5)):
        monkeypatch.setattr(pauses, name, value)
    taken, note = [], VarianceMeter.new_snapshot
    monkeypatch.setattr(VarianceMeter, "new_snapshot", lambda *args: (taken.append(model._n_updates), note(*args)))
    kwargs = {"net_arch": [4], "optimizer_class": SVRGAdam, "optimizer_kwargs": {"snapshot_every": 4}}
    model = algorithm("MlpPolicy", env, learning_starts=64, batch_size=8, policy_kwargs=kwargs, device="cpu").learn(64)
    paused = []
    for _ in range(100 // gradient_steps):
        before = model.policy.parameters_to_vector()
        model.train(gradient_steps, 8)
        assert (model.policy.parameters_to_vector() != before).any()
        paused.append(model.logger.name_to_value["train/svrg_paused"])
    assert np.mean(paused) >= 0.75 and 40 <= max(taken) < 70 and len(taken) <= 16

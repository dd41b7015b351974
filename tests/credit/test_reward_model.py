from dataclasses import replace

import numpy as np
import pytest

from sb3_vr.common.trajectory import Trajectory
from sb3_vr.credit import spans
from sb3_vr.credit.network import RewardNetwork
from sb3_vr.credit.reward_model import Ledger, RewardModel


def episode(rng, length, earned, period=None, fee=0.0, terminated=False):
    """``earned`` gives each step's share, which is paid every ``period`` steps and at the end."""
    states, actions = (rng.normal(size=(rows, 2)).astype(np.float32) for rows in (length + 1, length))
    steps = Trajectory(states, actions, np.zeros(length, np.float32), terminated=terminated, truncated=not terminated)
    starts = np.arange(0, length, period or length)
    rewards = np.zeros(length) + fee
    rewards[np.append(starts[1:], length) - 1] += np.add.reduceat(np.broadcast_to(earned(steps), length), starts)
    return replace(steps, rewards=rewards.astype(np.float32))


def fitted(episodes, per_call=1000, **settings):
    model = RewardModel(2, 2, np.random.default_rng(0), **settings)
    for start in range(0, len(episodes), per_call):
        model.learn([(0, each) for each in episodes[start : start + per_call]])
    return model


def paid(model, steps):
    return model.paid([(0, steps)], Ledger())


def running(steps):
    return 2 + (steps.states[:-1, 0] + steps.states[1:, 0]) / 2 - 0.1 * steps.actions[:, 1] ** 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_ledger_by_hand():
    ledger = Ledger()
    assert ledger.pay("a", [1, 1, 10, 1], [2, 3, 9, 4], [False, False, True, False]) == [3, 4, 5, 5]
    assert ledger.pay("a", [0], [7], [True]) == [-4] and not ledger.owed


@pytest.mark.parametrize(("period", "fee"), [(None, 0), (None, -0.25), (10, 0), (10, -0.25)])
@pytest.mark.parametrize("terminated", [False, True])
def test_a_linear_reward_is_recovered_exactly(period, fee, terminated, rng):
    episodes = [episode(rng, n, running, period, fee, terminated) for n in 10 * rng.integers(1, 5, 40)]
    model = fitted(episodes)
    np.testing.assert_allclose(paid(model, episodes[0]), running(episodes[0]) + fee, atol=0.01)
    assert model._network is None


def test_a_noisy_reward_at_each_step_is_kept_beside_the_shares(rng):
    fees = rng.normal(0, 0.1, (60, 30))
    episodes = [episode(rng, 30, running, fee=fee) for fee in fees]
    np.testing.assert_allclose(paid(fitted(episodes), episodes[0]), running(episodes[0]) + fees[0], atol=0.2)


def test_a_small_fee_now_and_then_cuts_no_span(rng):
    episodes = [episode(rng, 30, running, fee=-0.001 * (rng.random(30) < 0.1)) for _ in range(40)]
    assert {span.length for span in fitted(episodes).store.spans} == {30}


def test_even_shares(rng):
    episodes = [episode(rng, 20, lambda _: 3) for _ in range(5)]
    np.testing.assert_allclose(paid(fitted(episodes, even=True), episodes[0]), 3)


def test_the_network_takes_over_a_reward_that_is_far_from_linear(rng):
    def agrees(steps):
        return np.tanh(2 * steps.actions[:, 0] * steps.actions[:, 1])

    model, fresh = fitted([episode(rng, 10, agrees) for _ in range(1500)], 50), episode(rng, 200, agrees)
    assert isinstance(model.payer, RewardNetwork) and model.error_share < 0.2
    assert np.corrcoef(paid(model, fresh)[:-1], agrees(fresh)[:-1])[0, 1] > 0.9
    copy = RewardModel(2, 2, rng)
    copy.load(model.state())
    np.testing.assert_equal(copy.state(), model.state())
    np.testing.assert_allclose(paid(copy, fresh), paid(model, fresh))


@pytest.mark.parametrize("seed", range(5))
def test_each_total_stands_however_episodes_are_cut_and_the_model_changes(seed):
    rng, ledger = np.random.default_rng(seed), Ledger()
    model = RewardModel(2, 2, rng)
    for _ in range(40):
        whole, total = episode(rng, 30, lambda t: 1 + np.sin(9 * t.actions[:, 0]), rng.integers(5, 31), -0.1), 0
        for start in range(0, 30, 7):
            chunks = [(0, whole.part(start, start + 7))]
            model.learn(chunks)
            total += model.paid(chunks, ledger).sum()
        assert total == pytest.approx(whole.total, abs=1e-3)
    assert model.active


@pytest.mark.parametrize("prize", [lambda t: 1, lambda t: 3 * t.actions[-1, 0], lambda t: np.sin(999 * t.states[3, 0])])
@pytest.mark.parametrize("same_length", [False, True])
def test_a_prize_the_last_action_and_luck_stay_at_the_end(prize, same_length, rng):
    lengths = [16] * 200 if same_length else rng.integers(5, 40, 200)
    episodes = [episode(rng, n, lambda t: prize(t) / len(t), terminated=True) for n in lengths]
    assert paid(fitted(episodes), episodes[0]).tolist() == episodes[0].rewards.tolist()


def test_progress_is_paid_as_it_is_made(rng):
    def progress(steps):
        return 3 * np.diff(steps.states[:, 0])

    episodes = [episode(rng, 16, progress) for _ in range(40)]
    np.testing.assert_allclose(paid(fitted(episodes), episodes[0]), progress(episodes[0]), atol=0.01)


def test_a_prize_for_speed_pays_for_no_loop(rng):
    episodes = [episode(rng, n, lambda t: 1 / len(t) - 0.01, terminated=True) for n in rng.integers(5, 40, 60)]
    *on_the_way, last = paid(fitted(episodes), episodes[0])
    assert on_the_way == pytest.approx([-0.01] * len(on_the_way), abs=1e-3) and last == pytest.approx(0.99, abs=1e-3)


@pytest.mark.parametrize("even", [False, True])
def test_a_dense_reward_is_left_alone(even, rng):
    assert not fitted([episode(rng, 9, running, period=1) for _ in range(40)], even=even).is_late


def test_the_peaks_of_a_dense_reward_are_no_payments(rng):
    assert not fitted([episode(rng, 50, lambda _: -(0.7 ** np.arange(50)), period=1) for _ in range(40)]).is_late


def test_a_restarted_episode_teaches_nothing_before_its_first_payment(rng):
    assert len(fitted([replace(episode(rng, 30, running, 10), restarted=True)]).store.spans) == 2


def test_a_long_span_keeps_exact_sums_and_an_even_sample(rng):
    whole, model = episode(rng, 5000, running), RewardModel(2, 2, rng)
    for start in range(0, 5000, 333):
        model.learn([(0, whole.part(start, start + 333))])
    [span], rows = model.store.spans, spans.step_rows(whole.states[:-1], whole.actions, whole.states[1:])
    np.testing.assert_array_equal(span.rows, rows[::8])
    np.testing.assert_allclose(span.sums[:4], rows.sum(axis=0), rtol=1e-4)


def test_the_store_is_bounded(rng, monkeypatch):
    monkeypatch.setattr(spans, "_VALUES_KEPT", 1000)
    assert len(fitted([episode(rng, 17, running) for _ in range(30)]).store.spans) == 1000 // (17 * 4 + 4 * 8)

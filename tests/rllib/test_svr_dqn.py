import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec

from sb3_vr.rllib import SVRDQNConfig
from sb3_vr.rllib.snapshots import SnapshotSchedule
from sb3_vr.svrg import pauses
from tests.rllib.configs import MODULE, assert_same, learner_of, record_batches, small_dqn, train, weights_of

DRAW = {"num_items": 16, "n_step": 1, "gamma": 0.99, "beta": 0.4, "sample_episodes": True}


def literal_gradient(module, rows):
    """Of the weighted mean Huber loss on Double DQN's targets."""

    def values(key):
        return module.compute_q_values({"obs": rows[key]})["qf_preds"]

    with torch.no_grad():
        following = module.forward_target({"obs": rows["new_obs"]})["qf_preds"]
        best = following.gather(1, values("new_obs").argmax(1, keepdim=True))[:, 0]
        targets = rows["rewards"] + 0.99 * ~rows["terminateds"] * best
    taken = values("obs").gather(1, rows["actions"].long()[:, None])[:, 0]
    loss = (rows["weights"] * torch.nn.functional.huber_loss(taken, targets, reduction="none")).mean()
    return torch.cat([part.ravel() for part in torch.autograd.grad(loss, trained(module))])


def trained(module):
    return [param for param in module.parameters() if param.requires_grad]


def expected_gradient(module, buffer, beta):
    """A minibatch's gradient in expectation: every row of the buffer, by its probability and importance weight."""
    steps = [(buffer.episodes[episode], t) for episode, t, _ in buffer._indices]
    chances = np.array([buffer._sum_segment[node] for _, _, node in buffer._indices])
    chances /= chances.sum()
    columns = {
        "obs": [episode.get_observations(t) for episode, t in steps],
        "new_obs": [episode.get_observations(t + 1) for episode, t in steps],
        "actions": [episode.get_actions(t) for episode, t in steps],
        "rewards": np.float32([episode.get_rewards(t) for episode, t in steps]),
        "terminateds": [episode.is_terminated and t == len(episode) - 1 for episode, t in steps],
        "weights": len(steps) * chances * (chances / chances.min()) ** -beta,
    }
    return literal_gradient(module, {name: torch.tensor(np.array(column)) for name, column in columns.items()})


def relative_error(value, truth):
    return float((value - truth).norm() / truth.norm())


def beside_stock_dqn(build, shared, **settings):
    """Both after the same three iterations, from the same random numbers."""
    ours = build(small_dqn(**shared, **settings))
    rng = copy.deepcopy(ours.local_replay_buffer.rng)
    our_result = train(ours, 3)
    stock = build(small_dqn(DQNConfig, **shared))
    stock.local_replay_buffer.rng = rng
    return ours, our_result, stock, train(stock, 3)


def test_with_no_correction_it_is_dqn_down_to_the_priorities(build):
    shared = {"target_network_update_freq": 40, "grad_clip": 0.5, "lr": [[0, 1e-3], [400, 1e-4]]}
    ours, our_result, stock, stock_result = beside_stock_dqn(build, shared, correction=0)
    np.testing.assert_allclose(weights_of(learner_of(ours)), weights_of(learner_of(stock)), atol=1e-6)
    priorities = [[algo.local_replay_buffer._sum_segment[node] for node in range(240)] for algo in (ours, stock)]
    np.testing.assert_allclose(*priorities, atol=1e-4)
    assert len(set(priorities[0])) > 100
    for path in (["replay_buffer", "num_env_steps_sampled_lifetime"], ["learners", MODULE, "qf_loss"]):
        values = [our_result, stock_result]
        for key in path:
            values = [value[key] for value in values]
        assert values[0] == pytest.approx(values[1], rel=1e-4)


def test_variance_falls(build):
    algo = build(small_dqn(snapshot_size=None, num_steps_sampled_before_learning_starts=2000))
    algo.local_replay_buffer.add(algo.env_runner.sample(num_timesteps=1920))
    logged = train(algo, 2)["learners"][MODULE]
    assert logged["grad_variance_corrected"] < 0.3 * logged["grad_variance_plain"]

    # The same without the meter: distances from the exact gradient, over real updates.
    learner, errors = learner_of(algo), []

    def observe(gradient, corrected, weight):
        exact = expected_gradient(learner.module[MODULE], algo.local_replay_buffer, beta=0.4)
        errors.append([(gradient - exact).square().sum(), (corrected - exact).square().sum()])

    learner._svrg.variance.observe = torch.enable_grad()(observe)
    algo.train()
    plain, corrected = np.mean(errors, axis=0)
    assert len(errors) == 20
    assert corrected < 0.3 * plain


def test_the_mean_gradient_follows_priorities_and_importance_weights(build):
    algo = build(small_dqn(snapshot_size=4096))
    algo.train()
    learner, buffer = learner_of(algo), algo.local_replay_buffer

    def set_priorities(nodes, priorities):
        buffer._last_sampled_indices = list(nodes)
        buffer.update_priorities(priorities)

    rows = buffer._indices
    set_priorities(
        [node for *_, node in rows], [100.0 if buffer.episodes[e].get_actions(t) else 1.0 for e, t, _ in rows]
    )
    schedule = SnapshotSchedule(learner._svrg.settings, 4, algo.learner_group, np.random.default_rng(0))
    schedule.before_minibatch(buffer, DRAW)
    exact = expected_gradient(learner.module[MODULE], buffer, beta=0.4)
    assert relative_error(learner._mean_gradient, exact) < 0.08
    for wrong_beta in (0.0, 1.0):  # no importance weights; uniform draws
        assert relative_error(expected_gradient(learner.module[MODULE], buffer, wrong_beta), exact) > 0.4

    # A new smallest priority shrinks every weight, in the middle of the snapshot's life.
    set_priorities([0], [1e-4])
    schedule.before_minibatch(buffer, DRAW)
    shrunk = expected_gradient(learner.module[MODULE], buffer, beta=0.4)
    assert shrunk.norm() < 0.2 * exact.norm()
    assert relative_error(learner._mean_gradient, shrunk) < 0.1


@pytest.mark.parametrize("clip_by", ["global_norm", "value"])
def test_one_update_by_hand(build, clip_by):
    algo = build(small_dqn(grad_clip=0.05, grad_clip_by=clip_by, lr=0.01, target_network_update_freq=4))
    train(algo, 2)
    learner, batches, weights = learner_of(algo), record_batches(algo), []

    def first_moment():
        return torch.cat([learner._svrg.state[param]["exp_avg"].ravel() for param in trained(learner.module[MODULE])])

    for _ in range(5):
        live, snapshot = copy.deepcopy(learner.module[MODULE]), copy.deepcopy(learner._snapshot)
        mean, before = learner._mean_gradient.clone(), first_moment()
        algo.learner_group.update(episodes=algo.local_replay_buffer.sample(**DRAW))
        gradient, noise = literal_gradient(live, batches[-1]), literal_gradient(snapshot, batches[-1]) - mean
        factor = (0.05 / (gradient.norm() if clip_by == "global_norm" else gradient.abs())).clamp(max=1)
        gradient, noise = gradient * factor, noise * factor
        weights.append((gradient @ noise / (noise @ noise)).clamp(0, 1))
        expected = 0.9 * before + 0.1 * (gradient - weights[-1] * noise)
        torch.testing.assert_close(first_moment(), expected, atol=1e-6, rtol=1e-3)
    assert max(weights) > 0 and factor.min() < 1


def test_advantage_learning_and_weight_decay_by_hand(build):
    algo = build(small_dqn(advantage_learning=0.5, weight_decay=2, grad_clip=None, lr=0.01, correction=1))
    train(algo, 2)
    learner, batches = learner_of(algo), record_batches(algo)
    for _, target in learner.module[MODULE].get_target_network_pairs():  # so that it is not the snapshot's
        for param in target.parameters():
            param.data *= 1.5
    live, snapshot = copy.deepcopy(learner.module[MODULE]), copy.deepcopy(learner._snapshot)
    mean, seen = learner._mean_gradient.clone(), []
    learner._svrg._adam_step = lambda gradients, lift: seen.extend(part.ravel() for part in gradients.values())
    algo.learner_group.update(episodes=algo.local_replay_buffer.sample(**DRAW))

    def gradient(module, rows):
        values = module.forward_target({"obs": rows["obs"]})["qf_preds"].tolist()
        gaps = [max(each[action] - max(each), -1) for each, action in zip(values, rows["actions"], strict=True)]
        assert min(gaps) < -0.001
        return literal_gradient(module, rows | {"rewards": rows["rewards"] + 0.5 * torch.tensor(gaps)})

    expected = gradient(live, batches[-1]) - gradient(snapshot, batches[-1]) + mean
    torch.testing.assert_close(torch.cat(seen), expected, atol=1e-6, rtol=1e-3)
    for before, after in zip(live.parameters(), learner.module[MODULE].parameters(), strict=True):
        torch.testing.assert_close(after, before * (0.98 if before.requires_grad else 1))


def test_snapshots_that_remove_little_pause_and_are_tried_again(build, monkeypatch):
    for name, value in {"LEAST_REMOVED": 1.1, "TRIAL": 8, "FIRST_PAUSE": 6}.items():
        monkeypatch.setattr(pauses, name, value)
    algo = build(small_dqn(snapshot_every=4))
    sizes = snapshot_sizes(algo)
    assert 0 < train(algo, 2)["learners"][MODULE]["svrg_paused"] < 1
    taken, weights = len(sizes), weights_of(learner_of(algo))
    assert algo.train()["learners"][MODULE]["svrg_paused"] == 1
    assert len(sizes) == taken and np.abs(weights_of(learner_of(algo)) - weights).max() > 1e-3
    train(algo, 2)
    assert len(sizes) > taken


def snapshot_sizes(algo):
    """Filled with the rows behind each snapshot to come."""
    learner, sizes = learner_of(algo), []
    begin, add = learner.begin_snapshot, learner.add_to_snapshot

    def count(rows, batches):
        sizes[-1] += len(rows)
        add(rows, batches)

    learner.begin_snapshot = lambda error: (sizes.append(0), begin(error))
    learner.add_to_snapshot = count
    return sizes


def test_snapshots_keep_their_period_within_one_training_step(build):
    algo = build(small_dqn(snapshot_size=None, snapshot_every=8, training_intensity=4 * 24))
    sizes = snapshot_sizes(algo)
    algo.train()
    assert sizes == [2 * 8 * 16] * 3


def test_a_fast_growing_buffer_gets_more_and_smaller_snapshots(build):
    algo = build(small_dqn(snapshot_size=None))
    sizes = snapshot_sizes(algo)
    train(algo, 2)
    assert sizes[0] == 2 * 32 * 16
    assert len(sizes) > 5 and max(sizes[1:]) < 8 * 16


def test_the_thesis_rule_with_one_inner_step_is_dqn(build):
    settings = {"rule": "thesis", "inner_batch_size": 4}
    ours, _, stock, _ = beside_stock_dqn(build, {}, inner_steps=1, **settings)
    np.testing.assert_allclose(weights_of(learner_of(ours)), weights_of(learner_of(stock)), atol=2e-5)
    longer = build(small_dqn(inner_steps=3, inner_lr=0.1, **settings))
    assert train(longer, 3)["learners"][MODULE]["grad_variance_corrected"] > 0
    assert np.abs(weights_of(learner_of(longer)) - weights_of(learner_of(stock))).max() > 1e-3


UNIFORM = {"replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 100}}
LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4}


@pytest.mark.parametrize(
    "make",
    [
        lambda: small_dqn(num_atoms=5, n_step=3, advantage_learning="5e-1"),
        lambda: small_dqn(double_q=False, dueling=False, td_error_loss_fn="mse", grad_clip=None, **UNIFORM),
        lambda: small_dqn(replay_buffer_config={"capacity": 100}, snapshot_every="4e0"),
        lambda: small_dqn(advantage_learning=0.5, **UNIFORM).rl_module(model_config=LSTM),
    ],
    ids=["distributional", "plain", "evicting", "recurrent"],
)
def test_dqns_options_are_served(build, make):
    algo, steps = build(make()), []
    learner_of(algo)._svrg.variance.observe = lambda *pair: steps.append([pair[0].numpy(), pair[1].numpy()])
    train(algo, 2)
    plain, corrected = np.square(np.diff(steps, axis=0)).sum(axis=(0, 2))
    assert 0 < corrected < 0.8 * plain


def test_a_second_module_keeps_adam(build):
    def with_helper(config):
        spaces = {"observation_space": gym.spaces.Box(0, 1, (2,)), "action_space": gym.spaces.Discrete(2)}
        helper = RLModuleSpec(learner_only=True, model_config=config.model_config, **spaces)
        specs = {MODULE: RLModuleSpec(), "helper": helper}
        return config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))

    algo = build(with_helper(small_dqn()))
    assert train(algo, 2)["learners"][MODULE]["grad_variance_corrected"] > 0
    assert type(learner_of(algo).get_optimizer("helper")) is torch.optim.Adam
    with pytest.raises(ValueError, match="would never update the module 'helper'"):
        build(with_helper(small_dqn(rule="thesis", inner_batch_size=4)))


def test_a_seed_repeats_the_run(build):
    runs = []
    for _ in range(2):
        algo = build(small_dqn())
        train(algo, 2)
        runs.append(weights_of(learner_of(algo)))
    assert_same(*runs)


@pytest.mark.parametrize(("saver", "loader"), [(DQNConfig, SVRDQNConfig), (SVRDQNConfig, DQNConfig)])
def test_checkpoints_pass_between_dqn_and_svrdqn(build, tmp_path, saver, loader):
    first, second = build(small_dqn(saver)), build(small_dqn(loader))
    train(first, 2)
    second.restore_from_path(first.save_to_path(tmp_path))
    assert_same(weights_of(learner_of(first)), weights_of(learner_of(second)))
    second.train()
    assert {int(state["step"]) for state in learner_of(second).get_optimizer().state.values()} == {21 + 20}

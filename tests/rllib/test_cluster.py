"""Runs with remote env runners and learners. A process takes seconds to start, so each test checks much."""

import numpy as np
import pytest
from ray.tune import register_env

from tests.rllib.configs import (
    MODULE,
    Corridor,
    assert_same,
    on_each_learner,
    restarting_corridor,
    small_dqn,
    small_ppo,
    train,
    weights_of,
)


def optimizer_of(learner):
    return learner.get_state("optimizer")["optimizer"]


def restored_in_one_process(build, config, path):
    algo = build(config.copy().env_runners(num_env_runners=0).learners(num_learners=0))
    algo.restore_from_path(path)
    return algo


def test_svrdqn_with_a_remote_runner_and_two_learners(build, tmp_path):
    config = small_dqn(train_batch_size_per_learner=8).env_runners(num_env_runners=1).learners(num_learners=2)
    algo = build(config)
    logged = train(algo, 2)["learners"][MODULE]
    assert logged["grad_variance_corrected"] < logged["grad_variance_plain"]
    weights, optimizers = on_each_learner(algo, weights_of), on_each_learner(algo, optimizer_of)
    assert_same(*weights)
    assert_same(*optimizers)

    # With a mark in each row's reward, its new priority shows whose TD error it was given.
    buffer = algo.local_replay_buffer
    for episode, t, node in buffer._indices:
        buffer.episodes[episode].set_rewards(new_data=1000.0 * (node + 1), at_indices=t)
    path = algo.save_to_path(tmp_path)
    marked = len(buffer._indices)
    algo.training_step()
    errors = {node: buffer._sum_segment[node] ** (1 / 0.6) for node in range(marked)}
    drawn = {node: error for node, error in errors.items() if error > 500}
    assert len(drawn) >= 8
    assert list(drawn.values()) == pytest.approx([1000 * (node + 1) for node in drawn], abs=10)

    restored = restored_in_one_process(build, config, path)
    assert_same(on_each_learner(restored, weights_of), weights[:1])
    assert_same(on_each_learner(restored, optimizer_of), optimizers[:1])
    assert restored.train()["learners"][MODULE]["grad_variance_corrected"] > 0


def test_stile_with_restarts_on_two_remote_runners_and_two_learners(build, tmp_path):
    register_env("Corridor", restarting_corridor)
    config = small_ppo(env="Corridor", nu=0.4, train_batch_size_per_learner=100, minibatch_size=50)
    config.env_runners(num_env_runners=2, num_envs_per_env_runner=2).learners(num_learners=2)
    algo = build(config.evaluation(evaluation_interval=1))
    result = train(algo, 3)
    assert result["env_runners"]["restart"]["episode_share"] > 0.2
    assert result["evaluation"]["env_runners"]["restart"]["episode_share"] == 0
    assert result["env_runners"]["episode_return_min"] == Corridor.LENGTH
    assert on_each_learner(algo, lambda learner: learner.nu) == [0.4, 0.4]
    weights, optimizers = on_each_learner(algo, weights_of), on_each_learner(algo, optimizer_of)
    assert_same(*weights)

    saved, path = algo.imitation.state(), algo.save_to_path(tmp_path)
    assert len(saved["elites.lengths"]) == 10 and saved["discriminator.exp_avg"].any()
    restored = restored_in_one_process(build, config, path)
    assert_same(restored.imitation.state(), saved)
    assert_same(on_each_learner(restored, weights_of), weights[:1])
    assert_same(on_each_learner(restored, optimizer_of), optimizers[:1])
    assert restored.train()["training_iteration"] == 4
    assert not np.array_equal(restored.imitation.state()["discriminator.weights"], saved["discriminator.weights"])


def test_from_checkpoint_brings_back_the_class_and_its_settings(build, tmp_path):
    algo = build(small_ppo(n_elites=3))
    algo.train()
    restored = build(algo.save_to_path(tmp_path))
    assert (type(restored), restored.imitation.elites.capacity) == (type(algo), 3)
    assert_same(restored.imitation.state(), algo.imitation.state())

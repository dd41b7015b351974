import gymnasium as gym
import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env

from sb3_vr import MaskedReward, VisitedStateReset
from sb3_vr.rllib import TrueScoreEnvRunner
from tests.rllib.configs import Corridor, restarting_corridor, small_dqn, small_ppo, train


@pytest.fixture(autouse=True)
def corridor(cluster):
    register_env("Corridor", restarting_corridor)


def extremes(figures):
    return {figures[name] for name in ("episode_return_min", "episode_return_max", "episode_return_mean")}


def test_rllibs_own_runner_is_refused(build):
    with pytest.raises(RuntimeError, match="TrueScoreEnvRunner"):
        train(build(small_ppo(PPOConfig, "Corridor")), 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: small_ppo(env="Corridor"),
        lambda: small_dqn(env="Corridor", num_steps_sampled_before_learning_starts=240),
        lambda: small_ppo(PPOConfig, "Corridor").env_runners(env_runner_cls=TrueScoreEnvRunner),
        lambda: small_ppo(env="Corridor").env_runners(batch_mode="complete_episodes", num_envs_per_env_runner=1),
        lambda: small_ppo(env="Corridor").env_runners(gym_env_vectorize_mode="async", num_envs_per_env_runner=2),
    ],
    ids=["stile", "svr_dqn", "stock_ppo", "complete_episodes", "subprocesses"],
)
def test_training_restarts_and_reports_true_starts_only(build, make):
    algo = build(make())
    figures = train(algo, 3)["env_runners"]
    assert 0.2 < figures["restart"]["episode_share"] < 0.8
    assert extremes(figures) == {Corridor.LENGTH}
    assert len(algo.env_runner._ongoing_episodes_for_metrics) <= algo.env_runner.num_envs


def test_evaluation_runners_never_restart(build):
    config = small_ppo(env="Corridor", gamma=0.9)
    algo = build(
        config.evaluation(evaluation_interval=1, evaluation_duration=200, evaluation_duration_unit="timesteps")
    )
    figures = train(algo, 2)["evaluation"]["env_runners"]
    assert figures["restart"]["episode_share"] == 0
    assert extremes(figures) == {Corridor.LENGTH}
    assert set(algo.env_runner.env.unwrapped.get_attr("gamma")) == {0.9}


def test_evaluation_on_the_training_runner_pauses_restarts(build):
    algo = build(small_ppo(env="Corridor").evaluation(evaluation_duration=40))
    algo.train()
    figures = algo.evaluate()["env_runners"]
    assert figures["num_env_steps_sampled"] == 40 * Corridor.LENGTH
    assert any(episode.get_infos(-1)["restarted"] for episode in algo.env_runner.sample())


def test_stile_does_not_rank_restarted_episodes(build):
    algo = build(small_ppo(env="Corridor", stitching=False, n_elites=1000))
    train(algo, 2)
    assert any(stored.restarted for stored in algo.imitation.store.trajectories)
    assert {elite.total for elite in algo.imitation.elites.trajectories} == {Corridor.LENGTH}


def test_a_masked_reward_is_learned_from_and_the_true_one_reported(build):
    register_env("Masked", lambda _: VisitedStateReset(MaskedReward(Corridor(), 0.5), "stored", refit_every=16))
    algo = build(small_ppo(env="Masked"))
    assert extremes(train(algo, 2)["env_runners"]) == {Corridor.LENGTH}
    assert np.concatenate([stored.rewards for stored in algo.imitation.store.trajectories]).mean() < 0.7


def test_a_time_limit_outside_the_mask_is_scored(build):
    register_env("CutShort", lambda _: gym.wrappers.TimeLimit(MaskedReward(Corridor()), 4))
    assert extremes(build(small_ppo(env="CutShort")).train()["env_runners"]) == {4}


def test_a_natively_vectorised_env_is_left_alone(build):
    algo = build(small_ppo().env_runners(gym_env_vectorize_mode=gym.VectorizeMode.VECTOR_ENTRY_POINT))
    assert "restart" not in algo.train()["env_runners"]

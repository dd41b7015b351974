"""Every arm is scored on the true task, and scoring leaves the training as it would have been."""

import io
import time

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_vr.compare import evaluation, plan, training
from sb3_vr.compare.jobs import Job
from sb3_vr.compare.study import parse_study
from tests.compare.studies import TOY_ENVS, toy_study

FLAT_PAY = {"Echo-v0": {"env_kwargs": {"pay": 2, "bonus": 0}}}


def job(arm, **changes):
    (recipe,) = plan.resolve(parse_study(toy_study(arms={"arm": {"algo": "a2c"} | arm}, **changes))).values()
    return Job(recipe, seed=3)


def outcome(arm, **changes):
    found = training.run(job(arm, **changes), tell=lambda share: None)
    assert not found.error
    return found


@pytest.mark.parametrize(
    "arm",
    [
        {"wrappers": [f"{TOY_ENVS}.Inflated"]},
        {"wrappers": [f"{TOY_ENVS}.HeadStart"]},
        {"hyperparams": {"env_wrapper": f"{TOY_ENVS}.HeadStart"}},
        {"wrappers": [{"MaskedReward": None}, "EpisodicReward"]},
        {"wrappers": [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 3}}]},
        {"wrappers": [{"rl_zoo3.wrappers.FrameSkip": {"skip": 3}}, f"{TOY_ENVS}.Inflated"]},
        {
            "wrappers": ["sb3_contrib.common.wrappers.TimeFeatureWrapper"],
            "hyperparams": {"frame_stack": 2, "normalize": True},
        },
        {"max_episode_steps": 3},
        {"train_env_kwargs": {"pay": 50}},
        {"algo": "ppo_lstm", "hyperparams": {"policy": "MlpLstmPolicy", "n_steps": 20, "n_epochs": 1}},
    ],
    ids=str,
)
def test_the_score_is_the_true_return_whatever_the_arm_trains_with(arm):
    result = outcome(arm, envs=FLAT_PAY).result
    assert result["curve"]["score"] == [20, 20, 20] and result["random_score"] == 20


def test_training_does_get_the_arms_wrappers_and_time_limit(tmp_path):
    arm = {"wrappers": [f"{TOY_ENVS}.Inflated"], "max_episode_steps": 3, "hyperparams": {"normalize": False}}
    env = training.build(job(arm, envs=FLAT_PAY), str(tmp_path))[1].get_env()
    env.reset()
    steps = [env.step(np.array([0])) for _ in range(3)]
    assert [(step[1][0], step[2][0]) for step in steps] == [(2000, False), (2000, False), (2000, True)]


def test_evaluation_never_restarts_from_visited_states():
    arm = {"wrappers": ["VisitedStateReset"], "hyperparams": {"callback": "sb3_vr.RestartCallback"}}
    assert outcome(arm, envs=["CartPole-v1"]).result["evaluation_wrappers"] == []


def test_a_policy_keeps_the_wrappers_that_it_learned_through():
    arm = {"wrappers": [f"{TOY_ENVS}.Mirrored"], "hyperparams": {"gamma": 0, "normalize": True}}
    assert outcome(arm, n_timesteps=400).result["curve"]["score"][-1] == 10


@pytest.mark.parametrize(
    "arm",
    [
        {"hyperparams": {"normalize": True}},
        {"wrappers": ["gymnasium.wrappers.NormalizeObservation"], "hyperparams": {"normalize": False}},
    ],
)
def test_observations_are_normalised_with_the_runs_own_statistics(tmp_path, arm):
    _, model, evaluator = training.build(job(arm), str(tmp_path))
    model.learn(20)
    statistics = (model.get_vec_normalize_env() or model.get_env().envs[0]).obs_rms
    statistics.mean[:], statistics.var[:], count = [0.5, -3.0], [0.25, 1.0], statistics.count
    seen, predict = [], model.predict
    model.predict = lambda observation, *rest: seen.append(observation.copy()) or predict(observation, *rest)
    evaluator.score(point=0, episodes=2)
    assert set(map(tuple, np.concatenate(seen).round(3))) == {(-1, 3), (1, 3)}
    assert statistics.count == count


@pytest.mark.parametrize(
    "arm",
    [
        {"hyperparams": {"normalize": True}},
        {"algo": "dqn", "hyperparams": {"learning_starts": 10, "train_freq": 4, "exploration_final_eps": 0.5}},
    ],
)
def test_evaluation_does_not_change_what_is_learned(tmp_path, arm):
    settings = {"envs": ["CartPole-v1"], "n_timesteps": 100, "evaluation": {"points": 7, "deterministic": False}}
    arm = arm | {"hyperparams": arm["hyperparams"] | ({"gradient_steps": 1} if "algo" in arm else {})}
    manager, unwatched, _ = training.build(job(arm, **settings), str(tmp_path))
    manager.learn(unwatched)
    (archive,) = (data for name, data in outcome(arm, **settings).model_files.items() if name.endswith(".zip"))
    weights = load_from_zip_file(io.BytesIO(archive))[1]["policy"]
    assert all(torch.equal(weights[name], value) for name, value in unwatched.policy.state_dict().items())


def test_the_clocks_stop_during_evaluation(monkeypatch):
    lost = [0.0]

    def slow_score(self, point, episodes):
        lost[0] += 1000
        return 0.0

    monkeypatch.setattr(evaluation.Evaluator, "score", slow_score)
    for name in ("perf_counter", "process_time"):
        monkeypatch.setattr(time, name, lambda clock=getattr(time, name): clock() + lost[0])  # noqa: B008
    result = outcome({}).result
    assert result["total_seconds"] > 3000
    assert 0 < result["curve"]["wall_seconds"][-1] < 1000 and 0 < result["curve"]["cpu_seconds"][-1] < 1000


def test_an_endless_env_is_cut_off(monkeypatch):
    monkeypatch.setattr(evaluation, "FALLBACK_STEP_LIMIT", 30)
    envs = {"EndlessEcho-v0": FLAT_PAY["Echo-v0"]}
    assert outcome({}, envs=envs).result["curve"]["score"][-1] == 60
    assert outcome({}, envs=envs, evaluation={"max_episode_steps": 50}).result["curve"]["score"][-1] == 100


def test_gradient_variance_is_recorded_where_it_is_logged():
    arm = {"algo": "dqn", "hyperparams": {"learning_starts": 50, "train_freq": 1, "gradient_steps": 1}}
    assert "grad_variance_plain" not in outcome(arm, n_timesteps=80).result["curve"]
    curve = outcome(arm | {"optimizer": "SVRGAdam"}, n_timesteps=80).result["curve"]
    assert curve["steps"] == [0, 40, 80]
    assert curve["grad_variance_plain"][:2] == [None, None] and curve["grad_variance_corrected"][2] >= 0


def test_an_atari_episode_is_a_whole_game_with_unclipped_rewards(tmp_path):
    pytest.importorskip("ale_py")
    env_id = "SpaceInvadersNoFrameskip-v4"
    _, _, evaluator = training.build(job({}, envs=[env_id], evaluation={"episodes": 1}), str(tmp_path))
    evaluator._model.predict = lambda *_: (np.array([1]), None)  # stand still and fire
    score = evaluator.score(point=0, episodes=1)
    assert score >= 100 and score % 5 == 0
    assert isinstance(game := evaluator._keepers[0].unwrapped, gym.Env) and game.ale.lives() == 0


def test_each_evaluation_on_atari_plays_a_new_game(tmp_path):
    study = {"envs": "BreakoutNoFrameskip-v4", "arms": {"a2c": {"hyperparams": {"n_envs": 1}}}}
    [recipe] = plan.resolve(parse_study(study | {"evaluation": {"episodes": 1, "max_episode_steps": 800}})).values()
    evaluator = training.build(Job(recipe, seed=0), str(tmp_path))[2]
    scores = [evaluator.score(point, 1) for point in (0, 1, 0)]
    assert scores[0] == scores[2] and evaluator._env.get_attr("ale")[0].getEpisodeFrameNumber() <= 800

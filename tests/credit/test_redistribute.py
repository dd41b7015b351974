import base64
import json
import logging
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_vr import STILE, SVRDQN, EpisodicReward, RedistributeReward, VecRedistributeReward, VisitedStateReset, cli
from tests.toy_envs import DICT, IMAGE, Noise


class Tab(gym.Env):
    """Each step earns 2 and its action, and the tab is paid at the time limit."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.tab = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.tab = self.steps + 1, self.tab + 2 + float(np.sum(action))
        return np.zeros(1, np.float32), self.tab * (self.steps == 10), False, self.steps == 10, {}


def one(discrete=False):
    return RedistributeReward(Tab(discrete))


def several(discrete=False):
    return make_vec_env(lambda: one(discrete), 2)


def in_workers(discrete=False):
    return VecNormalize(VecRedistributeReward(SubprocVecEnv([lambda: Tab(discrete)] * 2, "fork")))


def off_policy(algorithm, env, **settings):
    return algorithm("MlpPolicy", env, learning_starts=10_000, seed=0, policy_kwargs={"net_arch": [4]}, **settings)


@pytest.mark.parametrize("make_env", [one, several, in_workers])
@pytest.mark.parametrize("algorithm", [SAC, TD3, DQN, SVRDQN])
def test_stored_rewards_follow_the_latest_fit(algorithm, make_env):
    buffer = off_policy(algorithm, make_env(issubclass(algorithm, DQN))).learn(1100).replay_buffer
    np.testing.assert_allclose(buffer.rewards[: buffer.pos], 2 + buffer.actions[: buffer.pos, :, 0], atol=0.01)


def test_a_buffer_that_wraps_round_keeps_true_rewards_and_a_users_edit():
    model = off_policy(SAC, one(), buffer_size=405).learn(1000)
    buffer = model.replay_buffer
    buffer.rewards[buffer.pos - 1] = 99
    model.learn(300, reset_num_timesteps=False)
    assert np.sort(np.abs(buffer.rewards - 2 - buffer.actions[:, :, 0]).ravel() > 0.01)[-2:].tolist() == [False, True]


def test_a_wrapper_that_changes_rewards_outside_gets_a_notice(caplog):
    with caplog.at_level(logging.WARNING):
        off_policy(SAC, gym.wrappers.TransformReward(one(), lambda reward: reward + 1)).learn(900)
    assert caplog.text.count("cannot follow") == 1


@pytest.mark.parametrize(
    ("algorithm", "policy"), [(PPO, "MlpPolicy"), (RecurrentPPO, "MlpLstmPolicy"), (STILE, "MlpPolicy")]
)
def test_on_policy_learners_get_shares_and_monitors_the_total(algorithm, policy):
    inner = Monitor(Tab(discrete=True))
    outer = Monitor(RedistributeReward(inner))
    model = algorithm(policy, outer, n_steps=128, n_epochs=1, gamma=0, seed=0, device="cpu").learn(512)
    buffer = model.rollout_buffer
    np.testing.assert_allclose(buffer.rewards.ravel(), 2 + buffer.actions.ravel(), atol=0.01)
    assert outer.get_episode_rewards() == pytest.approx(inner.get_episode_rewards())
    model.learn(1, log_interval=None)
    assert model.logger.name_to_value["credit/model"] == 1


def test_all_envs_share_one_model_and_a_seed_repeats():
    def run():
        env = make_vec_env(lambda: RedistributeReward(EpisodicReward(Noise())), 2, seed=0)
        model = PPO("MlpPolicy", env, n_steps=512, n_epochs=1, seed=0, device="cpu").learn(1024)
        first, second = (stream.model for stream in env.get_attr("stream"))
        assert first is second and first._network is not None
        return first.state(), model.rollout_buffer.rewards

    np.testing.assert_equal(run(), run())


def test_evaluation_teaches_nothing():
    env = one()
    model = off_policy(SAC, env).learn(300)
    seen = env.stream.model.rows.count
    evaluate_policy(model, model.get_env(), 40)
    assert env.stream.model.rows.count == seen


@pytest.mark.parametrize("make_env", [one, in_workers])
def test_the_model_is_saved_with_the_learner(make_env, tmp_path):
    off_policy(SAC, make_env()).learn(300).save(tmp_path / "sac")
    stored = json.loads(zipfile.ZipFile(tmp_path / "sac.zip").read("data"))["reward_model_state"]
    assert b"sb3_vr" not in base64.b64decode(stored[":serialized:"])
    buffer = SAC.load(tmp_path / "sac", make_env()).learn(4).replay_buffer
    np.testing.assert_allclose(buffer.rewards[:2], 2 + buffer.actions[:2, :, 0], atol=0.01)


@pytest.mark.parametrize(
    "entry",
    [
        "env_wrapper: [sb3_vr.EpisodicReward, sb3_vr.RedistributeReward]",
        "env_wrapper: sb3_vr.EpisodicReward, vec_env_wrapper: sb3_vr.VecRedistributeReward",
    ],
)
def test_the_zoo_continues_with_the_saved_model(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = f"default: {{n_timesteps: 320, policy: MlpPolicy, n_steps: 64, n_epochs: 1, {entry}}}"
    (tmp_path / "late.yml").write_text(config)
    train = [
        "train",
        "--algo",
        "ppo",
        "--env",
        "CartPole-v1",
        "-conf",
        "late.yml",
        "--eval-freq",
        "200",
        "--eval-episodes",
        "1",
    ]
    assert cli.main(train) == cli.main([*train, "-i", "logs/ppo/CartPole-v1_1/CartPole-v1.zip"]) == 0
    env = RedistributeReward(gym.make("CartPole-v1"))
    PPO.load("logs/ppo/CartPole-v1_2/CartPole-v1.zip", env).learn(1)
    assert env.stream.model.rows.count == 512 and env.stream.model.active


@pytest.mark.parametrize("space", [DICT, IMAGE, spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)])])
def test_any_spaces_in_a_loop_of_ones_own(space):
    inner = Monitor(Noise(space, spaces.MultiDiscrete([2, 3])))
    env = Monitor(RedistributeReward(EpisodicReward(inner)))
    env.reset(seed=0)
    for _ in range(600):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    assert env.get_episode_rewards() == pytest.approx(inner.get_episode_rewards(), abs=1e-4)
    assert env.env.stream.model.is_late


def test_it_is_a_proper_env_and_composes_with_restarts():
    env = RedistributeReward(VisitedStateReset(EpisodicReward(gym.make("CartPole-v1")), "mixture", refit_every=64))
    check_env(gym.make(env.spec))
    PPO("MlpPolicy", env, n_steps=512, n_epochs=1, device="cpu").learn(1024)
    assert env.env.restart_stats.restarts and env.stream.model.active


class EndsEarly(gym.Wrapper):
    def step(self, action):
        observation, reward, *_, info = self.env.step(action)
        return observation, reward, True, False, info


@pytest.mark.parametrize("outer", [lambda env: gym.wrappers.TimeLimit(env, 5), VisitedStateReset, EndsEarly])
def test_ending_episodes_outside_it_is_refused(outer):
    with pytest.raises(ValueError, match="Make RedistributeReward the outermost"):
        off_policy(DQN, outer(RedistributeReward(gym.make("CartPole-v1")))).learn(10)


def test_wrong_uses_of_the_vec_wrapper():
    with pytest.raises(ValueError, match=r"VecNormalize\(VecRedistributeReward"):
        VecRedistributeReward(VecNormalize(DummyVecEnv([Tab])))
    with pytest.raises(TypeError, match="use RedistributeReward"):
        VecRedistributeReward(Tab())

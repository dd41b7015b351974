from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

from sb3_vr import EpisodicReward, MaskedReward


def rewards(env, seed=0):
    env.reset(seed=seed)
    return [env.step(np.zeros(1, np.float32))[1] for _ in range(200)]


def test_episodic_reward_pays_the_return_last():
    env = EpisodicReward(gym.make("Pendulum-v1"))
    env.reset()
    env.step(np.zeros(1, np.float32))  # an abandoned episode owes the next one nothing
    assert rewards(env) == pytest.approx([0] * 199 + [sum(rewards(gym.make("Pendulum-v1")))])


def test_masked_reward_withholds_a_share_and_repeats_under_a_seed():
    env = MaskedReward(gym.make("Pendulum-v1"), "7e-1")
    masked, true = np.array(rewards(env)), np.array(rewards(gym.make("Pendulum-v1")))
    assert 0.6 < np.mean(masked == 0) < 0.8 and (masked == true)[masked != 0].all()
    assert rewards(gym.make(env.spec)) == masked.tolist()


def masked_cartpole():
    return MaskedReward(gym.make("CartPole-v1"))


@pytest.mark.parametrize(
    "make_env",
    [
        masked_cartpole,
        lambda: make_vec_env(masked_cartpole),
        lambda: make_vec_env("CartPole-v1", wrapper_class=MaskedReward),
    ],
)
def test_scores_come_from_the_true_reward(make_env):
    model = PPO("MlpPolicy", make_env(), n_steps=128, n_epochs=1, device="cpu").learn(128)
    assert model.rollout_buffer.rewards.mean() < 0.5
    assert model.ep_info_buffer and all(episode["r"] == episode["l"] for episode in model.ep_info_buffer)


def test_bad_probability():
    with pytest.raises(ValueError, match="probability=90"):
        MaskedReward(gym.make("CartPole-v1"), 90)


class Fee(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 1, *rest


class Squash(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, np.tanh(reward), *rest


OUTSIDE = {
    "nothing": lambda env: env,
    "frame skip": MaxAndSkipEnv,
    "scale": lambda env: wrappers.TransformReward(env, lambda reward: 0.1 * reward),
    "clip": lambda env: wrappers.ClipReward(env, -2, 0),
    "time limit": lambda env: wrappers.TimeLimit(env, 13),
    "all": lambda env: wrappers.TimeLimit(MaxAndSkipEnv(wrappers.ClipReward(Monitor(env), -2, 0)), 5),
}
SCORERS = {
    "Monitor": lambda build: DummyVecEnv([lambda: Monitor(build())]),
    "statistics": lambda build: DummyVecEnv(
        [lambda: wrappers.RecordEpisodeStatistics(Monitor(build()), stats_key="s")]
    ),
    "VecMonitor": lambda build: VecMonitor(DummyVecEnv([build])),
    "VecMonitor, workers": lambda build: VecMonitor(SubprocVecEnv([build], "fork")),
}


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=40)


def scores(venv):
    """Of two episodes, and the sum of what the learner was paid."""
    venv.seed(0)
    venv.reset()
    found, paid = [], 0
    while len(found) < 2:
        _, [reward], [done], [info] = venv.step(np.zeros((1, 1), np.float32))
        paid += reward
        if done:
            found.append(float(info.get("s", info["episode"])["r"]))
    venv.close()
    return found, paid


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("outside", OUTSIDE)
@pytest.mark.parametrize("ours", [MaskedReward, EpisodicReward])
def test_any_order_of_wrappers_and_monitors_gives_the_true_score(ours, outside, scorer):
    expected, true_pay = scores(SCORERS[scorer](lambda: OUTSIDE[outside](pendulum())))
    found, paid = scores(SCORERS[scorer](lambda: OUTSIDE[outside](ours(pendulum()))))
    assert found == pytest.approx(expected, rel=1e-5)
    if ours is MaskedReward:
        assert abs(paid) < abs(true_pay) / 2
    elif outside not in ("clip", "all"):
        assert paid == pytest.approx(true_pay, rel=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scorer", ["Monitor", "VecMonitor"])
@pytest.mark.parametrize(("outer", "inner"), [(MaskedReward, EpisodicReward), (EpisodicReward, MaskedReward)])
def test_both_together(outer, inner, scorer):
    expected, true_pay = scores(SCORERS[scorer](pendulum))
    found, paid = scores(SCORERS[scorer](lambda: outer(inner(pendulum()))))
    assert found == pytest.approx(expected, rel=1e-5) and abs(paid) < 0.7 * abs(true_pay)


def test_gymnasiums_statistics_need_no_monitor():
    env = wrappers.RecordEpisodeStatistics(MaskedReward(gym.make("Pendulum-v1")))
    rewards(env)
    assert list(env.return_queue) == pytest.approx([sum(rewards(gym.make("Pendulum-v1")))])


def test_a_fee_outside_a_late_reward_is_scored():
    late, plain = (scores(SCORERS["Monitor"](lambda: Fee(wrap(pendulum())))) for wrap in (EpisodicReward, gym.Wrapper))  # noqa: B023
    assert late[0] == pytest.approx(plain[0])


@pytest.mark.parametrize(("outer", "ours"), [(Squash, MaskedReward), (Squash, EpisodicReward), (Fee, MaskedReward)])
def test_a_change_that_cannot_be_followed_names_the_order(outer, ours):
    with pytest.raises(ValueError, match=rf"{ours.__name__}\({outer.__name__}\(env\)\)"):
        scores(SCORERS["Monitor"](lambda: outer(ours(pendulum()))))


@pytest.mark.filterwarnings("ignore")
def test_scorers_that_cannot_be_corrected_are_refused():
    with pytest.raises(ValueError, match="VecMonitor directly around"):
        scores(VecMonitor(VecNormalize(DummyVecEnv([lambda: MaskedReward(pendulum(), 0.5)]))))
    with pytest.raises(RuntimeError, match="on each env"):
        wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([masked_cartpole])).reset()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("vec_env", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
def test_evaluate_policy_needs_no_monitor(vec_env):
    venv = vec_env([lambda: wrappers.TimeLimit(masked_cartpole(), 5)])
    assert evaluate_policy(PPO("MlpPolicy", venv), venv, 3) == (5, 0)
    venv.close()

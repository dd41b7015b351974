import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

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

"""The names of the hosts' functions, by which the call stack is read."""

from pathlib import Path

import gymnasium as gym
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_vr
from sb3_vr.hosts.call_stack import find_callers


class Witness(gym.Wrapper):
    def reset(self, **arguments):
        self.callers = find_callers(self)
        return self.env.reset(**arguments)


def test_learning_is_told_from_scoring():
    for algorithm, settings in ((PPO, {"n_steps": 64, "n_epochs": 1}), (DQN, {})):
        env = Witness(gym.make("CartPole-v1"))
        model = algorithm("MlpPolicy", env, **settings).learn(64)
        assert env.callers.learner is model and env.callers.in_vec_env and not env.callers.scoring
        assert env.callers.outermost is model.env.envs[0]
        evaluate_policy(model, model.env, 1)
        assert env.callers.scoring and env.callers.learner is None


def test_one_file_reads_the_call_stack():
    words = ("_getframe", "currentframe", "inspect.stack", "f_back", "f_locals")
    sources = Path(sb3_vr.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if any(word in path.read_text() for word in words)] == ["call_stack.py"]

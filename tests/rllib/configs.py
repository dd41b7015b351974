"""Small configs, and ways to look inside a running algorithm."""

import gymnasium as gym
import numpy as np
import tree

from sb3_vr import VisitedStateReset
from sb3_vr.rllib import STILEConfig, SVRDQNConfig

MODULE = "default_policy"


def small_dqn(config_class=SVRDQNConfig, env="CartPole-v1", **settings):
    """Its first iteration fills the buffer and makes 1 update; each later one makes 20."""
    own = {"snapshot_size": 256} if config_class is SVRDQNConfig else {}
    return (
        config_class()
        .environment(env)
        .env_runners(rollout_fragment_length=4)
        .rl_module(model_config={"fcnet_hiddens": [16], "head_fcnet_hiddens": [16]})
        .training(
            **{"train_batch_size_per_learner": 16, "num_steps_sampled_before_learning_starts": 80} | own | settings
        )
        .reporting(min_sample_timesteps_per_iteration=80)
        .debugging(seed=0)
    )


def small_ppo(config_class=STILEConfig, env="CartPole-v1", **settings):
    return (
        config_class()
        .environment(env)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=4)
        .rl_module(model_config={"fcnet_hiddens": [16]})
        .training(**{"train_batch_size_per_learner": 256, "num_epochs": 2, "lr": 1e-3} | settings)
        .debugging(seed=0)
    )


def train(algo, iterations):
    return [algo.train() for _ in range(iterations)][-1]


def learner_of(algo):
    return algo.learner_group._learner


def weights_of(learner):
    return np.concatenate([param.detach().numpy().ravel() for param in learner.module[MODULE].parameters()])


def on_each_learner(algo, call):
    return [result.get() for result in algo.learner_group.foreach_learner(call)]


def assert_same(first, second):
    tree.map_structure(np.testing.assert_array_equal, first, second)


def record_batches(algo):
    """The whole batches that the local learner's connectors go on to make, before any shuffling."""
    learner, batches = learner_of(algo), []
    make = learner._make_batch_if_necessary

    def record(training_data):
        batch = make(training_data)
        batches.append(dict(batch[MODULE]))
        return batch

    learner._make_batch_if_necessary = record
    return batches


class Clock(gym.Env):
    """Shows 100 + the step, pays the action that it received, and ends after 10 steps."""

    observation_space = gym.spaces.Box(0, 200, (1,))
    action_space = gym.spaces.Box(2, 6, (1,))

    def __init__(self, config=None):
        self.terminates = (config or {}).get("terminates", True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([100]), {}

    def step(self, action):
        self.time += 1
        over = self.time == 10
        return (
            np.float32([100 + self.time]),
            float(action[0]),
            over and self.terminates,
            over and not self.terminates,
            {},
        )


class Corridor(gym.Env):
    """Pays 1 for each step to its end, so a return shows where the episode began."""

    LENGTH = 8
    observation_space = gym.spaces.Box(0, LENGTH, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.set_restart_state([0]), {}

    def step(self, action):
        return self.set_restart_state([self.place + 1]), 1.0, self.place >= self.LENGTH, False, {}

    def get_restart_state(self):
        return np.float32([self.place])

    def set_restart_state(self, state):
        self.place = int(state[0])
        return self.get_restart_state()


def restarting_corridor(_):
    return VisitedStateReset(Corridor(), "stored", refit_every=16)

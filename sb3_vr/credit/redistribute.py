"""Wrappers that pay a late reward in advance, for any algorithm."""

import logging
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize

from sb3_vr.common.features import encode_one, encode_states, encoded_size
from sb3_vr.common.names import public
from sb3_vr.common.wrappers import layers_of
from sb3_vr.credit.stream import RewardStream
from sb3_vr.hosts.call_stack import Callers, find_callers


def _ended_outside(culprit: str) -> ValueError:
    return ValueError(
        f"{culprit} ends episodes outside RedistributeReward, which then cannot take back its advances, so scores "
        "would be wrong. Make RedistributeReward the outermost wrapper (in a zoo config: the last env_wrapper)."
    )


@public()
class RedistributeReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Learns what each step earns of a late reward, and pays that at once. Each episode's total stays as it was.

    Under an SB3 model in the same process, all envs share one reward model, which is saved and loaded with that
    model, and a replay buffer's rewards follow the latest fit.

    :param env: the environment
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self.stream = RewardStream(encoded_size(env.observation_space), encoded_size(env.action_space))
        self._is_open = self._has_warned = False
        self._column = 0
        self._spaces = env.observation_space, env.action_space  # each look goes through all inner wrappers

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        callers = find_callers(self)
        self._check_order(callers)
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None and not self.stream.model.rows.count:
            self.stream.seed(seed)
        self.stream.begin(encode_one(self.env.observation_space, observation))
        self._is_open = False
        return observation, info

    def _check_order(self, callers: Callers) -> None:
        layers = layers_of(callers.outermost)
        for layer in layers[: layers.index(self)]:
            if isinstance(layer, gym.wrappers.TimeLimit) or hasattr(type(layer), "take_order"):
                raise _ended_outside(type(layer).__name__)
        if self._is_open and callers.in_vec_step:
            raise _ended_outside("A wrapper")
        if callers.in_worker and not self._has_warned:
            self._has_warned = True
            logging.getLogger("sb3_vr").warning(
                "In a subprocess, RedistributeReward learns from its own env alone, and is not saved with the model. "
                "Use VecRedistributeReward around the SubprocVecEnv."
            )

    def _column_in(self, learner: Any) -> int:
        envs = getattr(learner.env.unwrapped, "envs", ())
        if not (self._column < len(envs) and envs[self._column].unwrapped is self.unwrapped):
            self._column = next((index for index, env in enumerate(envs) if env.unwrapped is self.unwrapped), 0)
        return self._column

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._is_open = not (terminated or truncated)
        callers = find_callers()
        if not callers.scoring:
            self.stream.serve(callers.learner, self._column_in(callers.learner) if callers.learner else 0)
            state, taken = map(encode_one, self._spaces, (observation, action), strict=True)
            [reward] = self.stream.pay(taken, state, np.array([float(reward)]), [(terminated, truncated)], [info])
        return observation, reward, terminated, truncated, info


@public()
class VecRedistributeReward(VecEnvWrapper):
    """``RedistributeReward`` for a VecEnv, whose envs may be in subprocesses. Put VecNormalize outside it.

    :param venv: the vectorised environment
    """

    def __init__(self, venv: VecEnv) -> None:
        if not isinstance(venv, VecEnv):
            raise TypeError(
                f"VecRedistributeReward takes a VecEnv: for a {type(venv).__name__}, use RedistributeReward."
            )
        if unwrap_vec_normalize(venv) is not None:
            raise ValueError(
                "VecNormalize clips late rewards, and a replay buffer takes its rewards from beneath it. Put it "
                "outside, as in VecNormalize(VecRedistributeReward(venv))."
            )
        super().__init__(venv)
        self.stream = RewardStream(encoded_size(venv.observation_space), encoded_size(venv.action_space))

    def reset(self) -> Any:
        observations = self.venv.reset()
        self.stream.begin(encode_states(self.observation_space, observations))
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = encode_states(self.action_space, actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        callers = find_callers()
        if callers.scoring:
            return observations, rewards, dones, infos
        states = encode_states(self.observation_space, observations)
        reached, ends = states.copy(), [(False, False)] * self.num_envs
        for env in np.flatnonzero(dones).tolist():
            timed_out = bool(infos[env].get("TimeLimit.truncated", False))
            ends[env] = not timed_out, timed_out
            if "terminal_observation" in infos[env]:
                reached[env] = encode_one(self.observation_space, infos[env]["terminal_observation"])
        self.stream.serve(callers.learner, 0)
        paid = self.stream.pay(self._actions, reached, rewards, ends, infos)
        for env in np.flatnonzero(dones).tolist():
            self.stream.begin_one(env, states[env])
        return observations, np.array(paid, np.float32), dones, infos

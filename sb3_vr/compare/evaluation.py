"""Score a model on the env as it is registered: true starts, true reward, true time limit."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_vr.common.masks import heeding_masks, random_action
from sb3_vr.common.randomness import random_streams_kept, seed_random_streams
from sb3_vr.common.wrappers import layers_of
from sb3_vr.compare.jobs import Recipe
from sb3_vr.compare.study import as_list
from sb3_vr.credit.redistribute import RedistributeReward
from sb3_vr.restarts.wrapper import VisitedStateReset

# Ends the episodes of an env that has no time limit: Atari's usual 30 minutes, in agent steps.
FALLBACK_STEP_LIMIT = 27_000
RANDOM_EPISODES = 10
_PROBE_STEPS = 100

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


@contextmanager
def private_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, and afterwards put them back as they were."""
    with random_streams_kept(device):
        seed_random_streams(seed, device)
        yield


class _Scorekeeper(gym.Wrapper):
    """Sums one episode's reward beneath all of an arm's wrappers, then idles until ``begin``."""

    def begin(self) -> None:
        self.score, self.finished, self._started, self._was_reset = 0.0, False, False, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.finished |= self._started
        if not self.finished:
            self._observation, self._info = self.env.reset(seed=seed, options=options)
            self._was_reset = True
        return self._observation, dict(self._info)

    def step(self, action: Any) -> Step:
        if self.finished or not self._was_reset:
            # Atari's wrappers step in place of a reset, until they are told that the game is over.
            return self._observation, 0.0, not self._was_reset, False, dict(self._info)
        self._observation, reward, terminated, truncated, self._info = self.env.step(action)
        self.score += float(reward)
        self._started, self.finished = True, terminated or truncated
        return self._observation, reward, terminated, truncated, self._info


class _Tap(gym.Wrapper):
    """Notes each action that comes down and the observation that goes back up."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.passed: list[tuple[Any, Any]] = []

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        self.passed.append(copy.deepcopy((action, step[0])))
        return step


def _wrap(env: gym.Env, wrappers: list[Any]) -> gym.Env:
    return get_wrapper_class({"env_wrapper": wrappers})(env)  # type: ignore[misc]


def _is_part_of_agent(wrapper: Any, env: gym.Env) -> bool:
    """Whether ``wrapper`` changes what the policy sees or does, rather than rewards, starts or episode ends."""
    tap = _Tap(env)
    with _wrap(tap, [wrapper]) as outer:
        if isinstance(outer, VisitedStateReset | RedistributeReward):
            return False
        if isinstance(outer, gym.ObservationWrapper | gym.ActionWrapper):
            return True
        if (outer.observation_space, outer.action_space) != (tap.observation_space, tap.action_space):
            return True
        outer.action_space.seed(0)
        outer.reset(seed=0)
        for _ in range(_PROBE_STEPS):
            tap.passed.clear()
            action = random_action(outer)
            observation, _, terminated, truncated, _ = outer.step(copy.deepcopy(action))
            if len(tap.passed) != 1 or not data_equivalence(tap.passed[0], (action, observation), exact=True):
                return True
            if terminated or truncated:
                outer.reset()
    return False


def _moves_the_start(wrappers: list[Any], make_env: Callable[[], gym.Env]) -> bool:
    """Whether the first step under ``wrappers`` differs from the same step on the bare env."""
    tap = _Tap(make_env())
    with _wrap(tap, wrappers) as outer, make_env() as bare:
        outer.reset(seed=0)
        outer.step(random_action(outer))
        action, observation = tap.passed[0]
        repeats = []
        for _ in range(2):
            bare.reset(seed=0)
            repeats.append(copy.deepcopy(bare.step(action)[0]))
    # An env that ignores its seed cannot be judged.
    return data_equivalence(*repeats) and not data_equivalence(repeats[0], observation)


def agent_wrappers(wrappers: Any, make_env: Callable[[], gym.Env]) -> list[Any]:
    """Those of a config's ``env_wrapper`` entries that the policy cannot act without."""
    kept: list[Any] = []
    for wrapper in as_list(wrappers):
        if _is_part_of_agent(wrapper, _wrap(make_env(), kept)):
            kept.append(wrapper)
    return kept


def _layers(env: gym.Env, kind: type) -> list[Any]:
    return [layer for layer in layers_of(env) if isinstance(layer, kind)]


class Evaluator:
    """Plays episodes side by side, and leaves the training's generators and statistics untouched.

    :param manager: the one that built ``model``
    """

    def __init__(self, manager: ExperimentManager, model: BaseAlgorithm, recipe: Recipe) -> None:
        settings, self._task_wrappers = recipe.evaluation, recipe.task_wrappers
        wrappers = as_list(recipe.hyperparams.get("env_wrapper"))[len(self._task_wrappers) :]
        self._model, self._seed = model, manager.seed
        self._deterministic = manager.deterministic_eval if settings.deterministic is None else settings.deterministic
        self._spec = gym.spec(manager.env_name.gym_id)
        self._env_kwargs = dict(recipe.env_kwargs)
        if settings.max_episode_steps:
            self._env_kwargs["max_episode_steps"] = settings.max_episode_steps
        has_limit = self._env_kwargs.get("max_episode_steps") or self._spec.max_episode_steps
        self._step_limit = math.inf if has_limit else FALLBACK_STEP_LIMIT
        self._keepers: list[_Scorekeeper] = []
        with private_randomness(0, model.device):
            self.wrappers = agent_wrappers(wrappers, self._make_bare_env)
            builder = copy.copy(manager)
            builder.env_wrapper, builder.eval_env_kwargs = self._keep_score, self._env_kwargs
            self._env = builder.create_envs(settings.episodes, eval_env=True)

    def _make_bare_env(self) -> gym.Env:
        return _wrap(self._spec.make(**self._env_kwargs), self._task_wrappers)

    def _keep_score(self, env: gym.Env) -> gym.Env:
        self._keepers.append(_Scorekeeper(_wrap(env, self._task_wrappers)))
        self._keepers[-1].begin()
        return _wrap(self._keepers[-1], self.wrappers)

    def check(self) -> None:
        """Raise if this arm could not be scored as the others are."""
        if self.wrappers and _moves_the_start(self.wrappers, self._make_bare_env):
            raise ValueError(
                f"The policy needs {self.wrappers} to act, but they also change the env's start or dynamics, so it "
                "cannot be scored on the true task. Move that change into a wrapper of its own."
            )
        self._env.seed(self._seed_for(0))
        observation: Any = self._env.reset()
        heeding_masks(self._model, self._env).predict(observation)

    def _seed_for(self, *purpose: int) -> int:
        """The same for every arm, and unrelated to the seeds of the training envs."""
        return int(np.random.SeedSequence([self._seed, *purpose]).generate_state(1)[0] >> 1)

    def score(self, point: int, episodes: int) -> float:
        """The mean return of the model as it is now. Each ``point`` has its own start states."""
        self._share_statistics()
        # DQN explores with its action space's generator.
        action_space, was_training = self._model.action_space, self._model.policy.training
        self._model.action_space = copy.deepcopy(action_space)
        returns: list[float] = []
        while len(returns) < episodes:
            seed = self._seed_for(1, point, len(returns))
            self._model.action_space.seed(seed)
            with private_randomness(seed, self._model.device):
                returns += self._play(seed, episodes - len(returns))
        self._model.action_space = action_space
        self._model.policy.set_training_mode(was_training)
        return float(np.mean(returns))

    def _play(self, seed: int, at_most: int) -> list[float]:
        for keeper in self._keepers:
            keeper.begin()
        self._env.seed(seed)
        observation: Any = self._env.reset()
        for keeper in self._keepers[at_most:]:
            keeper.finished = True
        player = heeding_masks(self._model, self._env)
        state, starts, steps = None, np.ones(self._env.num_envs, dtype=bool), 0
        while steps < self._step_limit and not all(keeper.finished for keeper in self._keepers):
            action, state = player.predict(observation, state, starts, self._deterministic)
            observation, _, starts, _ = self._env.step(action)
            steps += 1
        return [keeper.score for keeper in self._keepers[:at_most]]

    def _share_statistics(self) -> None:
        """Normalise observations as this run's training does now, and update nothing."""
        training: Any = self._model.get_env()
        source, target = unwrap_vec_normalize(training), unwrap_vec_normalize(self._env)
        if source is not None and target is not None:
            target.training = False
            if source.norm_obs:
                target.obs_rms = source.obs_rms
        kind = gym.wrappers.NormalizeObservation
        for env in self._env.unwrapped.envs:  # type: ignore[attr-defined]
            for theirs, ours in zip(_layers(training.unwrapped.envs[0], kind), _layers(env, kind), strict=True):
                ours.obs_rms, ours.update_running_mean = theirs.obs_rms, False

    def random_score(self) -> float:
        """The mean return of uniformly random actions, which is the zero of the normalised score."""
        seed, total = self._seed_for(2), 0.0
        with private_randomness(seed, self._model.device), self._make_bare_env() as env:
            env.action_space.seed(seed + RANDOM_EPISODES)
            for episode in range(RANDOM_EPISODES):
                env.reset(seed=seed + episode)
                done, steps = False, 0
                while not done and steps < self._step_limit:
                    _, reward, terminated, truncated, _ = env.step(random_action(env))
                    total, done, steps = total + float(reward), terminated or truncated, steps + 1
        return total / RANDOM_EPISODES

    def close(self) -> None:
        self._env.close()

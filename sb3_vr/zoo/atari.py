"""The thesis's evaluation on Atari, which rl-zoo's own does not match."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from sb3_vr.common import checks

NO_OPS, EPSILON, MAX_FRAMES = 30, 0.05, 18_000


class _EpsilonGreedy:
    def __init__(self, policy: BasePolicy, n_actions: int, seed: int) -> None:
        self._policy, self._n_actions, self._rng = policy, n_actions, np.random.default_rng(seed)

    def predict(self, observation: Any, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        greedy = self._policy.predict(observation, deterministic=True)[0]
        explores = self._rng.random(len(greedy)) < EPSILON
        return np.where(explores, self._rng.integers(self._n_actions, size=len(greedy)), greedy), None


def thesis_scores(model: Any, env_id: str, n_episodes: int = 100, seed: int = 0) -> list[float]:
    """Unclipped scores of whole games: up to 30 no-ops first, ε = 0.05, and at most 18,000 frames (five minutes).

    :param model: a DQN or SVRDQN that was trained on stacked frames
    :param env_id: the game, such as ``"PongNoFrameskip-v4"``
    :param n_episodes: how many games to play
    :param seed: for the games and the random actions
    """
    import ale_py  # noqa: F401  (registers the games)

    games = make_atari_env(
        env_id,
        n_envs=min(n_episodes, 10),
        seed=seed,
        wrapper_kwargs={"noop_max": NO_OPS, "terminal_on_life_loss": False, "clip_reward": False},
        env_kwargs={"max_num_frames_per_episode": MAX_FRAMES},
    )
    env = VecFrameStack(games, model.observation_space.shape[0])
    try:
        agent = _EpsilonGreedy(model.policy, int(model.action_space.n), seed)
        return evaluate_policy(agent, env, n_episodes, return_episode_rewards=True)[0]  # type: ignore[return-value]
    finally:
        env.close()


class ThesisEvaluation(BaseCallback):
    """Logs :func:`thesis_scores` under ``thesis_eval/`` every ``every`` steps, and adds a row to
    ``thesis_evaluations.csv``.

    The thesis reports the best mean so far, which flatters a noisy run; both are logged.

    :param every: env steps between evaluations
    :param n_episodes: games in each
    :param folder: where that file goes; by default the run's log folder, or beside its monitor file
    """

    def __init__(self, every: int = 62_500, n_episodes: int = 100, folder: str | None = None) -> None:
        super().__init__()
        self.every, self.n_episodes = checks.integer("every", every), checks.integer("n_episodes", n_episodes)
        self.folder = folder
        self.means: list[float] = []

    def _on_training_start(self) -> None:
        env = self.training_env
        # A worker cannot send its monitor's open file.
        if self.folder is None and isinstance(env.unwrapped, DummyVecEnv):
            writer = env.get_attr("results_writer", 0)[0]
            self.folder = writer and str(Path(writer.file_handler.name).parent)
        elif self.folder is None:
            warnings.warn("ThesisEvaluation only logs its scores here. For a file too, give it a folder.", stacklevel=2)

    def _on_step(self) -> bool:
        if self.num_timesteps % self.every >= self.training_env.num_envs:
            return True
        env_id = self.training_env.get_attr("spec", 0)[0].id
        self.means.append(float(np.mean(thesis_scores(self.model, env_id, self.n_episodes, len(self.means)))))
        self.logger.record("thesis_eval/mean_score", self.means[-1])
        self.logger.record("thesis_eval/best_mean_score", max(self.means))
        if self.folder is not None:
            with Path(self.folder, "thesis_evaluations.csv").open("a") as file:
                if not file.tell():
                    print("steps,mean_score", file=file)
                print(f"{self.num_timesteps},{self.means[-1]}", file=file)
        return True

"""RLlib's PPO that also imitates its own best trajectories, real and stitched."""

from functools import partial
from typing import Any

import numpy as np
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES

from sb3_vr.common.names import public
from sb3_vr.fast.dense import one_blas_thread
from sb3_vr.hosts import rllib
from sb3_vr.hosts.patching import replaced
from sb3_vr.rllib import configs
from sb3_vr.rllib.env_runner import TrueScoreEnvRunner
from sb3_vr.rllib.episodes import EpisodeReader, KeepRawObservations, with_feedback
from sb3_vr.rllib.stile_learner import STILELearner
from sb3_vr.stile.imitation import SelfImitation
from sb3_vr.stile.settings import ImitationSettings

COMPONENT_IMITATION = "imitation"


@public("sb3_vr.rllib")
class STILEConfig(PPOConfig):
    """``PPOConfig``, whose ``training()`` also takes the settings that :class:`sb3_vr.STILE` adds to PPO's.

    :param algo_class: the algorithm that it builds; by default ours
    """

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or STILE)
        self.update_from_dict(vars(ImitationSettings()))
        self.env_runners(env_runner_cls=TrueScoreEnvRunner)
        # Not left to get_default_learner_class: if Tune hands this config to stock PPO, the learner says so.
        self.learners(learner_class=STILELearner)

    def training(self, **settings: Any) -> STILEConfig:
        super().training(**configs.take_settings(self, settings, ImitationSettings.names()))
        return self

    def validate(self) -> None:
        configs.check_host(self, STILELearner, ImitationSettings.names(), PPOConfig())
        super().validate()
        ImitationSettings.of(self)

    def build_env_to_module_connector(self, *args: Any, **kwargs: Any) -> Any:
        pipeline: Any = super().build_env_to_module_connector(*args, **kwargs)
        if rllib.has_user_connector(self):
            pipeline.prepend(KeepRawObservations())
        return pipeline


@public("sb3_vr.rllib")
class STILE(PPO):
    """PPO's training step, with the imitation side run on each whole rollout before it is shared among the learners.

    So there is one discriminator and one set of elites, in ``imitation``, however many learners there are.

    :param config: a :class:`STILEConfig`
    """

    config: Any
    metrics: Any

    @classmethod
    def get_default_config(cls) -> STILEConfig:
        return STILEConfig()

    def setup(self, config: Any) -> None:
        super().setup(config)
        assert self.spaces is not None
        observation_space, action_space = self.spaces[INPUT_ENV_SINGLE_SPACES]
        self._reader = EpisodeReader(observation_space, action_space, self.config)
        n_envs = max(self.config.num_env_runners, 1) * self.config.num_envs_per_env_runner
        settings, reader = ImitationSettings.of(self.config), self._reader
        self.imitation = SelfImitation(settings, *reader.sizes, self.config.seed, n_envs)
        self._steps_seen: dict[str, int] = {}  # of each episode that the last rollout left open

    def training_step(self) -> None:
        group: Any = self.learner_group
        with replaced(group, "update", partial(self._update_with_feedback, group.update)):
            super().training_step()

    def _update_with_feedback(self, update: Any, *, episodes: list[Any], **arguments: Any) -> Any:
        episodes = [episode for episode in episodes if len(episode)]
        self._forget_broken_episodes(episodes)
        chunks = [(episode.id_, self._reader.trajectory(episode)) for episode in episodes]
        with one_blas_thread():
            advantages, nu, rewards = self.imitation.learn(chunks, self.config.gamma, self.config.lambda_)
        self.metrics.log_dict(self.imitation.metrics | {"nu": nu}, key="stile", window=1)
        configs.on_learners(self.learner_group, lambda learner: setattr(learner, "nu", nu))
        ends = np.cumsum([len(episode) for episode in episodes])[:-1]
        scale = self.imitation.credited_returns.std  # RLlib clips the value loss, so its size matters
        stand_ins = [None] * len(episodes) if rewards is None else np.split(rewards / scale, ends)
        return update(
            episodes=list(map(with_feedback, episodes, np.split(advantages, ends), stand_ins, strict=True)), **arguments
        )

    def _forget_broken_episodes(self, episodes: list[Any]) -> None:
        """An env runner may die, time out or be reset. Its open episodes then never end, or go on after a gap."""
        continued = {episode.id_ for episode in episodes if self._steps_seen.get(episode.id_) == episode.t_started}
        self.imitation.forget_open(keep=continued)
        self._steps_seen = {episode.id_: episode.t for episode in episodes if not episode.is_done}

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if rllib.is_asked_for(self, COMPONENT_IMITATION, components, not_components):
            state[COMPONENT_IMITATION] = self.imitation.state()
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if COMPONENT_IMITATION in state:  # stock PPO's checkpoints have none
            self.imitation.load(state[COMPONENT_IMITATION])

"""RLlib's DQN with variance-reduced gradients."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim
from ray.rllib.algorithms.dqn import DQN, DQNConfig
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES

from sb3_vr.common import checks
from sb3_vr.common.names import public
from sb3_vr.dqn.settings import RULES
from sb3_vr.hosts import rllib
from sb3_vr.hosts.patching import replaced
from sb3_vr.rllib import configs
from sb3_vr.rllib.env_runner import TrueScoreEnvRunner
from sb3_vr.rllib.snapshots import SnapshotSchedule, in_learner_order
from sb3_vr.rllib.svr_dqn_learner import SVRDQNLearner
from sb3_vr.svrg.rule import INNER_BATCH_SIZE, SVRGSettings
from sb3_vr.svrg.snapshot_size import check_snapshot_size, row_cost

_ADDITIONS = ["advantage_learning", "weight_decay"]
_SETTINGS = [*SVRGSettings.names(), "inner_batch_size", *_ADDITIONS]


@public("sb3_vr.rllib")
class SVRDQNConfig(DQNConfig):
    """``DQNConfig``, whose ``training()`` also takes these settings of :class:`sb3_vr.SVRDQN`: those of SVRG,
    ``advantage_learning`` and ``weight_decay``.

    :param algo_class: the algorithm that it builds; by default ours
    """

    advantage_learning = weight_decay = 0.0  # on the class, so that a checkpoint's config may lack them

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or SVRDQN)
        self.update_from_dict(vars(SVRGSettings()))
        self.inner_batch_size = INNER_BATCH_SIZE
        self.env_runners(env_runner_cls=TrueScoreEnvRunner)
        # Not left to get_default_learner_class: if Tune hands this config to stock DQN, the learner says so.
        self.learners(learner_class=SVRDQNLearner)

    def training(self, **settings: Any) -> SVRDQNConfig:
        super().training(**configs.take_settings(self, settings, _SETTINGS))
        return self

    def validate(self) -> None:
        configs.check_host(self, SVRDQNLearner, _SETTINGS, DQNConfig())
        super().validate()
        settings = SVRGSettings.of(self)
        inner_batch_size = checks.integer("inner_batch_size", self.inner_batch_size)
        for name in _ADDITIONS:
            RULES[name](name, getattr(self, name))
        if self.torch_compile_learner and self.torch_compile_learner_what_to_compile == "complete_update":
            raise ValueError("SVRDQN's update cannot be compiled whole: leave out torch_compile_learner.")
        if settings.rule == "default":
            check_snapshot_size(settings, self.total_train_batch_size)
        elif inner_batch_size > self.train_batch_size_per_learner:
            raise ValueError(
                f"inner_batch_size={inner_batch_size} exceeds train_batch_size_per_learner="
                f"{self.train_batch_size_per_learner}, whose rows it is drawn from: lower it, or raise the batch "
                "size (the thesis has 512)."
            )
        elif rllib.has_scaler_or_scheduler(self):
            raise ValueError("rule='thesis' takes no torch grad scaler or lr scheduler: give a schedule as lr instead.")


@public("sb3_vr.rllib")
class SVRDQN(DQN):
    """DQN's training step, with a large draw from the replay buffer before every few minibatches.

    :param config: an :class:`SVRDQNConfig`
    """

    config: Any

    @classmethod
    def get_default_config(cls) -> SVRDQNConfig:
        return SVRDQNConfig()

    def setup(self, config: Any) -> None:
        super().setup(config)
        buffer: Any = self.local_replay_buffer
        # RLlib leaves this generator unseeded, so that no run could be repeated.
        buffer.rng, snapshot_rng = map(np.random.default_rng, np.random.SeedSequence(self.config.seed).spawn(2))
        settings = SVRGSettings.of(self.config)
        self._snapshots = None
        if settings.rule == "default":
            assert self.spaces is not None
            cost = row_cost(flatdim(self.spaces[INPUT_ENV_SINGLE_SPACES][0]))
            self._snapshots = SnapshotSchedule(settings, cost, self.learner_group, snapshot_rng)

    def training_step(self) -> None:
        buffer: Any = self.local_replay_buffer
        with replaced(buffer, "sample", partial(self._draw_minibatch, buffer.sample)):
            super().training_step()

    def _draw_minibatch(self, sample: Any, **arguments: Any) -> list[Any]:
        if self._snapshots is not None:
            self._snapshots.before_minibatch(self.local_replay_buffer, arguments)
        return in_learner_order(sample(**arguments), self.config.num_learners)

"""Double DQN with SVRGAdam."""

import math
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, TrainFreq, TrainFrequencyUnit
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_vr.common import arrays, checks, masks, settings
from sb3_vr.common.names import public
from sb3_vr.common.signatures import arguments_of
from sb3_vr.dqn import masks as stored_masks
from sb3_vr.dqn.defaults import OFF, own_defaults, own_policy_kwargs
from sb3_vr.dqn.learner import Job, QLearner
from sb3_vr.dqn.networks import best_allowed
from sb3_vr.dqn.returns import GapMarker, with_returns
from sb3_vr.dqn.settings import RULES, OptimizerSetting, resolved_class
from sb3_vr.dqn.units import ReplayUnits
from sb3_vr.fast.model import FastModel, checked_env
from sb3_vr.hosts.patching import replaced
from sb3_vr.svrg.optimizer import SVRGOptimizer
from sb3_vr.svrg.rule import INNER_BATCH_SIZE, SVRGSettings
from sb3_vr.svrg.snapshot_size import check_snapshot_size
from sb3_vr.svrg.svrg_adam import SVRGAdam

_PREDICT = DQN.predict
_UNITS = "units_state"


@public()
class SVRDQN(FastModel, DQN):
    """Double DQN with variance-reduced gradients. It takes every argument of ``DQN``, and these:

    :param policy: as for ``DQN``
    :param env: as for ``DQN``, with Discrete actions
    :param defaults: what holds for the settings that are not given: our ``"own"`` values, or those of ``"dqn"``, with
        the next four switched off
    :param standardize: learn as under VecNormalize, with a network in raw units
    :param target_average: the target network averages the weights over about this many updates; 0 copies them
    :param advantage_learning: the share of an action's disadvantage that is added to its target, from 0 to 0.99
    :param weight_decay: as in AdamW, with any optimizer
    :param use_masking: take only the actions that the env's ``action_masks()`` allows
    :param double_q: let the online network choose the next action, and the target network value it
    :param optimizer_class: SVRGAdam by default; ``torch.optim.Adam``, or that name, gives the Double DQN baseline
    :param rule: ``"default"``, or ``"thesis"`` for Algorithm 3.1 on each batch of ``batch_size`` rows
    :param correction: a fixed weight from 0 (Adam) to 1 (classic SVRG); None fits it at each update
    :param snapshot_every: the most updates in a block, which shares one snapshot, draw and target pass
    :param snapshot_size: rows behind a snapshot's mean gradient; None is twice the rows of a block
    :param inner_lr: the thesis rule's inner step size, η
    :param inner_steps: the thesis rule's inner steps, m
    :param inner_batch_size: the rows in each of those steps, b
    :param backend: ``"torch"`` switches the fast paths off
    """

    runs_svrg_itself = True
    rule, correction, snapshot_every = OptimizerSetting(), OptimizerSetting(), OptimizerSetting()
    snapshot_size, inner_lr, inner_steps = OptimizerSetting(), OptimizerSetting(), OptimizerSetting()
    # Until then, settings may also come through policy_kwargs, as in a stock model.
    _settings_gathered = False
    _gaps: GapMarker | None = None
    standardize: bool
    target_average: int
    advantage_learning: float
    weight_decay: float
    _masks: tuple[Any, np.ndarray] | None = None  # the observations that they were last read at, and the masks

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str | None,
        *args: Any,
        defaults: str = "own",
        standardize: bool | None = None,
        target_average: int | None = None,
        advantage_learning: float | None = None,
        weight_decay: float | None = None,
        use_masking: bool = False,
        double_q: bool = True,
        optimizer_class: type[torch.optim.Optimizer] | str | None = None,
        rule: str = SVRGSettings.rule,
        correction: float | None = SVRGSettings.correction,
        snapshot_every: int = SVRGSettings.snapshot_every,
        snapshot_size: int | None = SVRGSettings.snapshot_size,
        inner_lr: float = SVRGSettings.inner_lr,
        inner_steps: int = SVRGSettings.inner_steps,
        inner_batch_size: int = INNER_BATCH_SIZE,
        backend: str = "auto",
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        checks.known_settings("SVRDQN", kwargs, arguments_of(SVRDQN))
        env = checked_env(env, kwargs.get("verbose", 0))
        space: Any = getattr(env, "action_space", None)
        if env is not None and not isinstance(space, spaces.Discrete):
            raise ValueError(
                f"SVRDQN needs a Discrete action space, and this env has {space}. For continuous "
                "actions, use SAC or TD3 with policy_kwargs=dict(optimizer_class=SVRGAdam)."
            )
        checks.choice("defaults", defaults, ("own", "dqn"))
        super().__init__(policy, env, *args, _init_setup_model=False, **kwargs)  # type: ignore[arg-type, misc]
        additions = {
            "standardize": standardize,
            "target_average": target_average,
            "advantage_learning": advantage_learning,
            "weight_decay": weight_decay,
        }
        additions = {name: value for name, value in additions.items() if value is not None}
        vars(self).update(OFF | additions)  # a file that lacks them keeps its behaviour
        self.use_masking = use_masking
        self.double_q = double_q
        self.optimizer_class = optimizer_class
        self.rule = rule
        self.correction = correction
        self.snapshot_every = snapshot_every
        self.snapshot_size = snapshot_size
        self.inner_lr = inner_lr
        self.inner_steps = inner_steps
        self.inner_batch_size = inner_batch_size
        self.backend = backend
        if _init_setup_model:
            given = {*list(arguments_of(DQN))[: 2 + len(args)], *kwargs, *additions}
            if defaults == "own":
                vars(self).update({name: value for name, value in own_defaults(self).items() if name not in given})
                self.policy_kwargs = own_policy_kwargs(self)
            self._setup_model()

    def _setup_model(self) -> None:
        vars(self).update(settings.cleaned(vars(self), RULES))
        svrg_settings = SVRGSettings.of(self)
        vars(self).update(vars(svrg_settings))
        self.replay_buffer_kwargs = dict(self.replay_buffer_kwargs)
        if self.replay_buffer_class in (NStepReplayBuffer, ReplayBuffer) and self.n_steps > 1:
            self.replay_buffer_class = None  # as loaded from a file: SB3 would keep the saved n_steps and gamma
        # The saved policy_kwargs stay the user's own, so stock DQN opens the file with its own optimizer.
        given = dict(self.policy_kwargs)
        self.policy_kwargs = given | self._optimizer_arguments(svrg_settings)
        try:
            super()._setup_model()
        except MemoryError as error:
            raise ValueError(f"buffer_size={self.buffer_size:,} does not fit in memory: lower it. {error}") from error
        finally:
            self.policy_kwargs = given
        self._calls_at_last_update, self._updates_at_target = self._n_calls, self._n_updates
        self._units = ReplayUnits(self.policy)
        if text := vars(self).pop(_UNITS, None):
            self._units.load(arrays.from_text(text))
        self._settings_gathered, self._returns = True, (self.n_steps, self.gamma)
        optimizer = self.policy.optimizer
        if isinstance(optimizer, SVRGOptimizer) and optimizer.settings.rule == "default":
            check_snapshot_size(optimizer.settings, self.batch_size)
        elif isinstance(optimizer, SVRGOptimizer) and self.inner_batch_size > self.batch_size:
            raise ValueError(
                f"inner_batch_size={self.inner_batch_size} exceeds batch_size={self.batch_size}, whose rows it is "
                "drawn from: lower it, or raise batch_size (the thesis has 512)."
            )

    def _optimizer_arguments(self, svrg_settings: SVRGSettings) -> dict[str, Any]:
        in_policy = self.policy_kwargs.get("optimizer_class")
        if None not in (in_policy, self.optimizer_class) and in_policy is not self.optimizer_class:
            raise ValueError(
                f"optimizer_class is {self.optimizer_class} here and {in_policy} in policy_kwargs: give only one."
            )
        chosen = resolved_class("optimizer_class", self.optimizer_class or in_policy or SVRGAdam)
        arguments = dict(self.policy_kwargs.get("optimizer_kwargs") or {})
        if isinstance(chosen, type) and issubclass(chosen, SVRGOptimizer):
            arguments |= {
                name: value
                for name, value in vars(svrg_settings).items()
                if self._settings_gathered or value != getattr(SVRGSettings, name)
            }
        elif self.rule != "default":
            raise ValueError(f"rule={self.rule!r} needs SVRGAdam, not {chosen}: leave out one of the two settings.")
        return {"optimizer_class": chosen, "optimizer_kwargs": arguments}

    def _current_learner(self) -> QLearner:
        if self._engine is None or not self._engine.update.is_current():
            self._engine = QLearner(self)
        return self._engine

    def _follow_returns(self) -> None:
        """Hand a change of ``n_steps`` or ``gamma`` on. A buffer that the user has set up keeps the other."""
        if self._returns == (self.n_steps, self.gamma):
            return
        n_steps = self.n_steps if self.n_steps != self._returns[0] else getattr(self.replay_buffer, "n_steps", 1)
        returns = {"n_steps": checks.integer("n_steps", n_steps), "gamma": settings.share("gamma", self.gamma)}
        self.replay_buffer = with_returns(self.replay_buffer, **returns)  # type: ignore[arg-type]
        self._returns = self.n_steps, self.gamma
        if self.replay_buffer_class is NStepReplayBuffer:
            self.replay_buffer_kwargs |= returns

    def _mark_gaps(self) -> None:
        buffer = self.replay_buffer
        if type(buffer) is NStepReplayBuffer:
            if self._gaps is None or self._gaps.buffer is not buffer:
                self._gaps = GapMarker(buffer)
            self._gaps.mark()

    def _steps_to_target_update(self) -> int:
        """Calls of ``env.step`` until the target network next changes."""
        period = max(self.target_update_interval // self.n_envs, 1)
        return period - self._n_calls % period

    def _calls_ahead(self) -> int:
        """The later calls of ``train`` that a block may serve. None comes after a target update.

        A block cannot hold the transitions collected meanwhile, so it stops before those are a twentieth of the buffer.
        """
        assert isinstance(self.train_freq, TrainFreq) and self.replay_buffer is not None
        if self.train_freq.unit != TrainFrequencyUnit.STEP:
            return 0
        return min(self._steps_to_target_update() - 1, self.replay_buffer.size() // 20) // self.train_freq.frequency

    def _on_step(self) -> None:
        if self._steps_to_target_update() > 1:
            return super()._on_step()
        if self._engine is not None:
            self._engine.discard_block()
        updates, self._updates_at_target = self._n_updates - self._updates_at_target, self._n_updates
        share = -math.expm1(-updates / self.target_average) if self.target_average else 1
        with replaced(self, "tau", self.tau * share):
            super()._on_step()

    def _current_masks(self) -> np.ndarray:
        assert self.env is not None
        if self._masks is None or self._masks[0] is not self._last_obs:
            self._masks = self._last_obs, masks.current_masks(self.env)
        return self._masks[1]

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        if self.use_masking:
            assert self.env is not None
            before, self._masks = self._current_masks(), (new_obs, masks.current_masks(self.env))
            stored_masks.prepare(replay_buffer)
            stored_masks.store(replay_buffer, before, self._masks[1], dones)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As in DQN. With ``action_masks``, among the actions that they allow."""
        if action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        tensor, is_batch = self.policy.obs_to_tensor(observation)
        self.policy.set_training_mode(False)
        with torch.no_grad():
            values = self.q_net(tensor).cpu().numpy()
        if not deterministic and np.random.rand() < self.exploration_rate:
            values = self.action_space.np_random.random(values.shape)
        actions = best_allowed(values, action_masks)
        return actions if is_batch else actions.squeeze(0), state

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """DQN's ε-greedy action, without the checks that ``predict`` makes on a stranger's observations."""
        unaltered = type(self).predict is SVRDQN.predict and DQN.predict is _PREDICT
        stock = self._engine is not None and unaltered and "predict" not in vars(self)
        warming_up = self.num_timesteps < learning_starts
        greedy = stock and not warming_up and self._engine.update.greedy()
        allowed = self._current_masks() if self.use_masking else None
        if not greedy and allowed is None:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        if not greedy:
            with replaced(self, "exploration_rate", 1.0 if warming_up else self.exploration_rate):
                actions = self.predict(self._last_obs, action_masks=allowed)[0]
        elif np.random.rand() >= self.exploration_rate:
            actions = greedy(self._last_obs, allowed)
        elif allowed is None:
            actions = np.array([self.action_space.sample() for _ in range(n_envs)])
        else:
            actions = best_allowed(self.action_space.np_random.random(allowed.shape), allowed)
        return actions, actions

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._follow_returns()
        learner = self._current_learner()
        self._update_learning_rate(self.policy.optimizer)
        # Without env steps in between, the caller is the user, who may have changed the buffer or the target.
        collecting, self._calls_at_last_update = self._n_calls != self._calls_at_last_update, self._n_calls
        if not collecting:
            learner.discard_block()
        assert self.replay_buffer is not None
        sizes = self.snapshot_every, self.inner_batch_size
        if self.use_masking:
            stored_masks.prepare(self.replay_buffer)
        if self.standardize and gradient_steps and self._units.is_due(self._n_updates):
            learner.discard_block()
            self._units.follow(self, batch_size, self._n_updates)
        with self._units.standardised(self) if self.standardize else nullcontext((None, 1.0)) as (frame, value_unit):
            job = Job(
                self.replay_buffer, batch_size, self.gamma, self.n_steps, self.double_q, *sizes, self._mark_gaps,
                self.advantage_learning, self.weight_decay, self.use_masking, value_unit,
            )  # fmt: skip
            loss = learner.train(job, frame, gradient_steps, self._calls_ahead() * gradient_steps if collecting else 0)
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", loss)
        for name, value in learner.update.variance.read().items():
            self.logger.record(f"train/{name}", value)
        if learner.update.svrg:
            self.logger.record("train/svrg_paused", int(learner.update.svrg.pauses.paused))
        self._log_backend(learner.update.path, learner.update.reason)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "SVRDQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        use_masking: bool | None = None,
    ) -> Self:
        """As in DQN. ``use_masking`` changes the model's setting of that name."""
        self.use_masking = self.use_masking if use_masking is None else checks.flag("use_masking", use_masking)
        if not self.use_masking:
            self._note_unused_masks("give use_masking=True")
        elif self.env is not None:
            masks.require_masks(self.env)
        try:
            with self._learning():
                return super().learn(
                    total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
                )
        finally:
            self._calls_at_last_update = self._n_calls

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        vars(self).update({name: getattr(self, name) for name in SVRGSettings.names()})
        self._follow_returns()
        with replaced(self, _UNITS, arrays.to_text(self._units.state())):
            super().save(path, exclude, include)

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        model = super().load(path, *args, **kwargs)
        given = {*kwargs, *(kwargs.get("custom_objects") or ())}
        if isinstance(model.replay_buffer, NStepReplayBuffer):  # SB3 builds it from the saved arguments
            for name in given & {"n_steps", "gamma"}:
                model.replay_buffer_kwargs[name] = vars(model.replay_buffer)[name] = getattr(model, name)
        return model

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """The file brings its rows. The returns that are drawn from them stay this model's."""
        old = self.replay_buffer
        super().load_replay_buffer(path, truncate_last_traj)
        new = self.replay_buffer
        if new is not None and type(new) in (ReplayBuffer, NStepReplayBuffer) and not new.optimize_memory_usage:
            self.replay_buffer = with_returns(new, getattr(old, "n_steps", 1), getattr(old, "gamma", self.gamma))

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "_calls_at_last_update",
            "_gaps",
            "_returns",
            "_masks",
            "_units",
            "_updates_at_target",
        ]

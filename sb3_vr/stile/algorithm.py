"""What STILE adds to PPO, and MaskableSTILE to MaskablePPO."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_vr.common import arrays, checks, features, masks, settings
from sb3_vr.common.signatures import arguments_of
from sb3_vr.credit import link
from sb3_vr.fast.model import BACKEND, FastModel, checked_env
from sb3_vr.hosts.patching import replaced
from sb3_vr.stile import files
from sb3_vr.stile.buffer import TwoStreamBuffer
from sb3_vr.stile.dense_update import DensePolicyUpdate, why_not_dense
from sb3_vr.stile.guidance import Guidance
from sb3_vr.stile.imitation import SelfImitation
from sb3_vr.stile.rollout_log import RolloutLog
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.tasks import simulators, task_name
from sb3_vr.stile.units import RolloutUnits
from sb3_vr.stile.update import PolicyUpdate, summary

_RULES: dict[str, settings.Check] = {
    **settings.COMMON,
    "n_steps": checks.integer,
    "n_epochs": checks.integer,
    "gae_lambda": settings.share,
    "clip_range": settings.schedule,
    "clip_range_vf": settings.optional(settings.schedule),
    "normalize_advantage": checks.flag,
    "ent_coef": lambda name, value: checks.number(name, value, -np.inf),
    "vf_coef": checks.number,
    "target_kl": settings.optional(settings.positive),
    "standardize": settings.optional(checks.flag),
    "backend": BACKEND,
}


class SelfImitating(FastModel, OnPolicyAlgorithm):
    """It stands before PPO or MaskablePPO among a class's parents. ``sb3_vr.STILE`` says what its settings mean."""

    n_epochs: int
    clip_range: Any
    clip_range_vf: Any
    nu: float | None
    stitching: bool | None
    imitation: SelfImitation
    imitation_advantages: np.ndarray | None = None
    guidance: Guidance
    _held_advantages: np.ndarray | None = None  # set while PPO has nothing to learn, unless a callback edits them
    _task: str | None = None  # what the imitation side has learned on

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        *args: Any,
        nu: float | None = ImitationSettings.nu,
        stitching: bool | None = ImitationSettings.stitching,
        threshold: float | None = ImitationSettings.threshold,
        metric: str = ImitationSettings.metric,
        horizon: int = ImitationSettings.horizon,
        store_size: int = ImitationSettings.store_size,
        store_best: int = ImitationSettings.store_best,
        n_elites: int = ImitationSettings.n_elites,
        n_neighbours: int = ImitationSettings.n_neighbours,
        epsilon_unused: float = ImitationSettings.epsilon_unused,
        epsilon_used: float = ImitationSettings.epsilon_used,
        synthesis_interval: int = ImitationSettings.synthesis_interval,
        discriminator_lr: float = ImitationSettings.discriminator_lr,
        imitation_reward: str = ImitationSettings.imitation_reward,
        credit: str = ImitationSettings.credit,
        standardize: bool | None = None,
        backend: str = "auto",
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        checks.known_settings(type(self).__name__, kwargs, self._known_settings())
        own = ImitationSettings(
            nu, stitching, threshold, metric, horizon, store_size, store_best, n_elites, n_neighbours, epsilon_unused,
            epsilon_used, synthesis_interval, discriminator_lr, imitation_reward, credit,
        )  # fmt: skip
        kwargs |= settings.cleaned(kwargs, _RULES)
        if kwargs.get("policy_kwargs"):
            kwargs["policy_kwargs"] = dict(kwargs["policy_kwargs"])
        env = checked_env(env, kwargs.get("verbose", 0))
        super().__init__(policy, env, *args, _init_setup_model=False, **kwargs)  # type: ignore[arg-type, misc]
        vars(self).update(vars(own))
        self.standardize, self.backend = standardize, backend
        self.current_nu = 0.0
        if _init_setup_model:
            self._setup_model()

    @classmethod
    def _known_settings(cls) -> dict[str, Any]:
        """Whatever a user's subclass takes, these reach the PPO beneath."""
        parents = cls.__mro__
        return arguments_of(SelfImitating) | arguments_of(parents[parents.index(FastModel) + 1])

    def _setup_model(self) -> None:
        text = vars(self).pop(files.ATTRIBUTE, None)
        state = text and arrays.from_text(text)
        if state and state["version"] == 1 and self.stitching is None:  # which then stitched, and its elites show it
            self.stitching = not features.has_image(self.observation_space) or None
        vars(self).update(settings.cleaned(vars(self), _RULES))
        vars(self).update(vars(ImitationSettings.of(self)))
        self._begin_imitation()
        super()._setup_model()
        self.guidance, self._units = Guidance(self), RolloutUnits(self.policy)
        if text := vars(self).pop(files.GUIDANCE_ATTRIBUTE, None):
            self.guidance.load(text)
        if state:
            self._load_state(state)

    def _begin_imitation(self) -> None:
        sizes = features.encoded_size(self.observation_space), features.encoded_size(self.action_space)
        n_envs = 0 if self.env is None else self.n_envs
        self.imitation = SelfImitation(ImitationSettings.of(self), *sizes, self.seed, n_envs)

    def _state(self) -> arrays.Arrays:
        return self.imitation.state() | arrays.ungrouped({"units": self._units.state()})

    def _load_state(self, state: arrays.Arrays) -> None:
        self.imitation.load(state)
        if units := arrays.grouped(state, "units"):
            self._units.load(units)

    def _forget_task(self) -> None:
        if self.imitation.store.size:
            logging.getLogger("sb3_vr").warning("STILE has another env, so it drops the trajectories that it imitated.")
        self._begin_imitation()
        self.guidance.explorer = None

    def add_demonstrations(self, episodes: Iterable[Any]) -> None:
        """Imitate these episodes until the agent's own mean return beats them. They are saved with the model.

        :param episodes: a Minari dataset, or a list in which each is ``(observations, actions, rewards)``, or a dict or
            object with those names. They are in the env's own units, before any VecNormalize.
        """
        if self.nu == 0:
            raise ValueError("With nu=0 STILE is PPO, and would imitate no demonstration: leave nu out.")
        self.guidance.demonstrations.add(episodes, self.observation_space, self.action_space)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in PPO. Another env may be another task, so what was imitated on the last one is dropped."""
        before = self.env
        super().set_env(env, force_reset)
        if before is not None and simulators(before) != simulators(self.env):
            self._forget_task()

    def _current_update(self, learning: bool = True) -> PolicyUpdate:
        """Checked before each step, for acting. The way back to NumPy is tried before each rollout and update."""
        engine = self._engine
        if engine is None or not (
            engine.path != "torch" and engine.learns_as_model() if learning else engine.acts_as_model()
        ):
            reason = why_not_dense(self)
            self._engine = PolicyUpdate(self, reason) if reason else DensePolicyUpdate(self)
        return self._engine

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
        use_masking: bool = False,
    ) -> bool:
        """PPO's rollout, under the local names that callbacks know, and then the imitation side of the iteration."""
        assert self._last_obs is not None and self._last_episode_starts is not None
        if use_masking:
            masks.require_masks(env)
        self.policy.set_training_mode(False)
        rollout_buffer.reset()
        if self.use_sde:
            self.policy.reset_noise(env.num_envs)
        callback.on_rollout_start()
        log = RolloutLog(
            self.observation_space,
            self.action_space,
            self._vec_normalize_env,
            self._last_obs,
            self._last_episode_starts,
        )
        exploration = self.guidance.exploration
        if exploration:
            exploration.begin_rollout()
        for n_steps in range(n_rollout_steps):
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                self.policy.reset_noise(env.num_envs)
            action_masks = masks.current_masks(env) if use_masking else None
            masked = {"action_masks": action_masks} if use_masking else {}
            obs_tensor, actions, values, log_probs = self._current_update(learning=False).act(self._last_obs, **masked)
            clipped_actions = self._for_env(actions)
            if exploration:
                clipped_actions = exploration.before_step(self._last_obs, clipped_actions, action_masks)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                self.imitation.forget_open()
                return False
            log.add(clipped_actions, new_obs, rewards, dones, infos)
            if exploration:
                exploration.after_step(clipped_actions, log, dones, infos)
            self._update_info_buffer(infos, dones)
            for index in dones.nonzero()[0]:
                last = infos[index].get("terminal_observation")
                if last is not None and infos[index].get("TimeLimit.truncated", False):
                    with torch.no_grad():
                        value = self.policy.predict_values(self.policy.obs_to_tensor(last)[0])
                    rewards[index] += log.bootstrap(int(index), (self.gamma * value).item())
            if isinstance(self.action_space, spaces.Discrete):
                actions = actions.reshape(-1, 1)
            rollout_buffer.add(self._last_obs, actions, rewards, self._last_episode_starts, values, log_probs, **masked)  # type: ignore[arg-type]
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        with torch.no_grad():
            values = self.policy.predict_values(obs_as_tensor(new_obs, self.device))  # type: ignore[arg-type]
        self._finish_rollout(rollout_buffer, log, values, dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _for_env(self, actions: np.ndarray) -> np.ndarray:
        if not isinstance(self.action_space, spaces.Box):
            return actions
        if self.policy.squash_output:
            return self.policy.unscale_action(actions)
        return np.minimum(np.maximum(actions, self.action_space.low), self.action_space.high)

    def _finish_rollout(self, buffer: Any, log: RolloutLog, last_values: torch.Tensor, dones: np.ndarray) -> None:
        own = ImitationSettings.of(self)
        if own.credit == "auto" and isinstance(vars(self).get(link.ATTRIBUTE), link.Link):
            own = replace(own, credit="none")  # RedistributeReward has done it
        self.imitation.configure(own)
        feedback = self.guidance.feedback(self, log, buffer.rewards)
        if feedback is None:
            feedback = self.imitation.learn(log.chunks(buffer.rewards), self.gamma, self.gae_lambda)
        if feedback.rewards is not None:
            buffer.rewards[:] = log.for_buffer(feedback.rewards) + log.bootstraps()
        factor = self._follow_units(buffer, log)
        buffer.compute_returns_and_advantage(last_values=last_values * factor, dones=dones)
        if self.guidance.exploration is not None:
            overruled = np.array(self.guidance.exploration.overruled)
            buffer.advantages[overruled], buffer.returns[overruled] = 0, buffer.values[overruled]
            feedback.advantages[overruled.T.ravel()] = 0
        # On the true stream's scale, so that nu weighs like with like even with normalize_advantage=False.
        scale = (buffer.advantages.std() + 1e-4) / (feedback.advantages.std() + 1e-8)
        self.imitation_advantages = feedback.advantages * np.float32(scale)
        self.current_nu = feedback.nu
        self._held_advantages = buffer.advantages.copy() if self.guidance.holds_policy else None

    def _follow_units(self, buffer: Any, log: RolloutLog) -> float:
        """Returns the factor by which the critic's values have moved with the scale of the returns."""
        is_ppo = self.nu == 0 and not self.imitation.settings.pays_in_advance
        wanted = not is_ppo if self.standardize is None else self.standardize
        if self.guidance.warms_up or self.guidance.leads or not wanted:
            self._units.rest(self.policy, waiting=self.guidance.warms_up)
            return 1.0
        bootstraps = log.bootstraps()
        factor = self._units.follow(self, buffer.rewards - bootstraps)
        buffer.values *= factor
        buffer.rewards += (factor - 1) * bootstraps
        return factor

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        held, self._held_advantages = self._held_advantages, None
        improves = held is None or not np.array_equal(held, self.rollout_buffer.advantages)
        with self._units.standardised(self) as (frame, value_unit):
            if improves:
                self._improve_policy(value_unit)
            taught = self.guidance.teach(self._current_update(), frame)
        imitation = {f"stile/{name}": value for name, value in self.imitation.metrics.items()}
        for name, value in (imitation | {"stile/nu": self.current_nu} | taught).items():
            self.logger.record(name, value)

    def _improve_policy(self, value_unit: float) -> None:
        progress = self._current_progress_remaining
        clip_range = self.clip_range(progress)
        clip_range_vf = None if self.clip_range_vf is None else self.clip_range_vf(progress)
        if self.current_nu:  # a callback may have changed it since the rollout
            self.current_nu = self.current_nu if self.nu is None else checks.number("nu", self.nu, 0, 1)
        imitation = self.imitation_advantages
        if imitation is None or len(imitation) != self.rollout_buffer.rewards.size:  # the user has filled the buffer
            imitation, self.current_nu = np.zeros(self.rollout_buffer.rewards.size, np.float32), 0.0
        streams = TwoStreamBuffer(self.rollout_buffer, imitation, self.current_nu)
        update, epochs = self._current_update(), []
        for epoch in range(self.n_epochs):
            figures, stopped = update.epoch(
                streams, float(clip_range), clip_range_vf and float(clip_range_vf) / value_unit
            )
            epochs.append(figures)
            self._n_updates += 1
            if stopped:
                if self.verbose >= 1:
                    print(f"Epoch {epoch} passed target_kl, at {figures['approx_kl'][-1]:.2f}: no more this iteration")
                break
        logged = summary(self, epochs) | {"clip_range": clip_range}
        if clip_range_vf is not None:
            logged["clip_range_vf"] = clip_range_vf
        for name, value in logged.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self._log_backend(update.path, update.reason)

    @contextmanager
    def _learning(self) -> Iterator[None]:
        task = task_name(self.env)
        if None not in (task, self._task) and task != self._task:
            self._forget_task()
        self._task = task
        self.guidance.begin(self)
        try:
            with super()._learning():
                yield
        finally:
            self.guidance.end(self)

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "imitation",
            "imitation_advantages",
            "guidance",
            "_held_advantages",
            "_units",
        ]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        with (
            replaced(self, files.ATTRIBUTE, arrays.to_text(self._state())),
            replaced(self, files.GUIDANCE_ATTRIBUTE, self.guidance.to_text()),
        ):
            super().save(path, exclude, include)

    def get_parameters(self) -> dict[str, dict]:
        """PPO's entries, and under ``"imitation"`` the discriminator, second critic and trajectories."""
        if hasattr(self, files.ATTRIBUTE):  # in save()
            return super().get_parameters()
        return super().get_parameters() | {"imitation": {k: torch.tensor(v) for k, v in self._state().items()}}

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        if isinstance(load_path_or_dict, dict):
            parameters = dict(load_path_or_dict)
            state = {name: tensor.cpu().numpy() for name, tensor in parameters.pop("imitation", {}).items()}
        else:
            parameters, state = load_path_or_dict, files.read(load_path_or_dict)
        super().set_parameters(parameters, exact_match, device)
        if state:
            self._load_state(state)

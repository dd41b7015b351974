"""PPO that also imitates its own best trajectories, real and stitched."""

import warnings
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_vr.core import checks
from sb3_vr.core.dense import one_blas_thread
from sb3_vr.core.imitation import SelfImitation
from sb3_vr.core.imitation_settings import ImitationSettings
from sb3_vr.sb3 import features, settings, stile_files
from sb3_vr.sb3.dense_ppo_update import DensePolicyUpdate
from sb3_vr.sb3.ppo_update import PolicyUpdate, with_imitation_stream
from sb3_vr.sb3.rollout_log import RolloutLog

SelfSTILE = TypeVar("SelfSTILE", bound="STILE")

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
}


class STILE(PPO):
    """Synthetic Trajectory self-Imitation LEarning.

    It takes every argument of ``PPO``, and, by keyword, those of
    :class:`~sb3_vr.core.imitation_settings.ImitationSettings`, such as ``nu``, ``stitching`` and ``threshold``.
    """

    imitation: SelfImitation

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
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        checks.known_settings("STILE", kwargs, settings.constructor_arguments(STILE))
        own = {name: value for name, value in locals().items() if name in ImitationSettings.names()}
        kwargs |= settings.cleaned(kwargs, _RULES)
        if kwargs.get("policy_kwargs"):
            kwargs["policy_kwargs"] = dict(kwargs["policy_kwargs"])
        super().__init__(policy, env, *args, _init_setup_model=False, **kwargs)  # type: ignore[arg-type, misc]
        vars(self).update(own)
        self.current_nu = 0.0
        self._update: PolicyUpdate | None = None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        vars(self).update(settings.cleaned(vars(self), _RULES))
        own = ImitationSettings(**{name: getattr(self, name) for name in ImitationSettings.names()})
        vars(self).update(vars(own))
        stitches = not features.has_image(self.observation_space) if own.stitching is None else own.stitching
        if self.env is not None and own.stitching is None and not stitches and own.nu != 0:
            warnings.warn(
                "The observations hold images, so STILE imitates real trajectories alone. Pass stitching=True to "
                "stitch on coarse copies of them, or stitching=False to keep this without the notice.",
                stacklevel=3,
            )
        sizes = features.encoded_size(self.observation_space), features.encoded_size(self.action_space)
        if self.env is not None:
            own.require_memory(sum(sizes), self.n_envs, stitches)
        super()._setup_model()
        # Only the instance changes class: the saved rollout_buffer_class stays one that stock PPO knows.
        self.rollout_buffer.__class__ = with_imitation_stream(type(self.rollout_buffer))
        self.imitation = SelfImitation(own, *sizes, stitches, self.seed)
        if stile_files.ATTRIBUTE in vars(self):
            self.imitation.load(stile_files.from_text(vars(self).pop(stile_files.ATTRIBUTE)))

    def _current_update(self) -> PolicyUpdate:
        if self._update is None or self._update.model is not self or not self._update.is_current():
            self._update = (DensePolicyUpdate if DensePolicyUpdate.fits(self) else PolicyUpdate)(self)
        return self._update

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """PPO's rollout, under the local names that callbacks know, and then the imitation side of the iteration."""
        assert self._last_obs is not None and self._last_episode_starts is not None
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
        timeout_values = np.zeros((n_rollout_steps, env.num_envs), np.float32)
        for n_steps in range(n_rollout_steps):
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                self.policy.reset_noise(env.num_envs)
            obs_tensor, actions, values, log_probs = self._current_update().act(self._last_obs)
            clipped_actions = self._for_env(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                self.imitation.assembler.open.clear()  # they would go on with a gap
                return False
            log.add(clipped_actions, new_obs, rewards, dones, infos)
            self._update_info_buffer(infos, dones)
            for index in dones.nonzero()[0]:
                last = infos[index].get("terminal_observation")
                if last is not None and infos[index].get("TimeLimit.truncated", False):
                    with torch.no_grad():
                        value = self.policy.predict_values(self.policy.obs_to_tensor(last)[0])
                    timeout_values[n_steps, index] = (self.gamma * value).item()
            rollout_buffer.add(self._last_obs, actions, rewards, self._last_episode_starts, values, log_probs)  # type: ignore[arg-type]
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        with torch.no_grad():
            values = self.policy.predict_values(obs_as_tensor(new_obs, self.device))  # type: ignore[arg-type]
        self._finish_rollout(rollout_buffer, log, timeout_values, values, dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _for_env(self, actions: np.ndarray) -> np.ndarray:
        if not isinstance(self.action_space, spaces.Box):
            return actions
        if self.use_sde and self.policy.squash_output:
            return self.policy.unscale_action(actions)
        return np.minimum(np.maximum(actions, self.action_space.low), self.action_space.high)

    def _finish_rollout(
        self, buffer: Any, log: RolloutLog, timeout_values: np.ndarray, last_values: torch.Tensor, dones: np.ndarray
    ) -> None:
        feedback = self.imitation.learn(log.chunks(), self.gamma, self.gae_lambda)
        if feedback.rewards is not None:
            buffer.rewards[:] = feedback.rewards.reshape(self.n_envs, -1).T
        buffer.rewards += timeout_values
        buffer.compute_returns_and_advantage(last_values=last_values, dones=dones)
        # On the true stream's scale, so that nu weighs like with like even with normalize_advantage=False.
        scale = (buffer.advantages.std() + 1e-4) / (feedback.advantages.std() + 1e-8)
        buffer.imitation_advantages = feedback.advantages * np.float32(scale)
        self.current_nu = feedback.nu

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        progress = self._current_progress_remaining
        clip_range = self.clip_range(progress)  # type: ignore[operator]
        clip_range_vf = None if self.clip_range_vf is None else self.clip_range_vf(progress)  # type: ignore[operator]
        epochs = []
        for epoch in range(self.n_epochs):
            figures, stopped = self._current_update().epoch(float(clip_range), clip_range_vf and float(clip_range_vf))
            epochs.append(figures)
            self._n_updates += 1
            if stopped:
                if self.verbose >= 1:
                    print(f"Epoch {epoch} passed target_kl, at {figures['approx_kl'][-1]:.2f}: no more this iteration")
                break
        last = {name: float(values[-1]) for name, values in figures.items()}
        logged = {name: float(np.concatenate([each[name] for each in epochs]).mean()) for name in figures}
        logged |= {
            "approx_kl": float(figures["approx_kl"].mean()),
            "loss": last["policy_gradient_loss"]
            + self.ent_coef * last["entropy_loss"]
            + self.vf_coef * last["value_loss"],
            "explained_variance": explained_variance(
                self.rollout_buffer.values.ravel(), self.rollout_buffer.returns.ravel()
            ),
            "clip_range": clip_range,
        }
        if hasattr(self.policy, "log_std"):
            logged["std"] = self.policy.log_std.exp().mean().item()
        if clip_range_vf is not None:
            logged["clip_range_vf"] = clip_range_vf
        for name, value in logged.items():
            self.logger.record(f"train/{name}", value)
        for name, value in self.imitation.metrics.items():
            self.logger.record(f"stile/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def learn(
        self: SelfSTILE,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "STILE",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfSTILE:
        self._update = None
        try:
            with one_blas_thread():
                return super().learn(
                    total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
                )
        finally:
            self._update = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "imitation", "_update"]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        setattr(self, stile_files.ATTRIBUTE, stile_files.to_text(self.imitation.state()))
        try:
            super().save(path, exclude, include)
        finally:
            delattr(self, stile_files.ATTRIBUTE)

    @classmethod
    def load(cls: type[SelfSTILE], path: Any, *args: Any, **kwargs: Any) -> SelfSTILE:  # type: ignore[override]
        settings.check_load_overrides(cls, kwargs)
        return super().load(path, *args, **kwargs)

    def get_parameters(self) -> dict[str, dict]:
        """PPO's entries, and under ``"imitation"`` the discriminator, second critic and trajectories."""
        if hasattr(self, stile_files.ATTRIBUTE):  # in save()
            return super().get_parameters()
        return super().get_parameters() | {"imitation": {k: torch.tensor(v) for k, v in self.imitation.state().items()}}

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        if isinstance(load_path_or_dict, dict):
            parameters = dict(load_path_or_dict)
            state = {name: tensor.cpu().numpy() for name, tensor in parameters.pop("imitation", {}).items()}
        else:
            parameters, state = load_path_or_dict, stile_files.read(load_path_or_dict)
        super().set_parameters(parameters, exact_match, device)
        if state:
            self.imitation.load(state)

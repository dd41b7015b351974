"""PPO that also imitates its own best trajectories, real and stitched."""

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

from sb3_vr.common import checks, features, settings
from sb3_vr.common.names import public
from sb3_vr.common.signatures import arguments_of
from sb3_vr.fast.dense import one_blas_thread
from sb3_vr.stile import files
from sb3_vr.stile.buffer import TwoStreamBuffer
from sb3_vr.stile.dense_update import DensePolicyUpdate
from sb3_vr.stile.imitation import SelfImitation
from sb3_vr.stile.rollout_log import RolloutLog
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.update import PolicyUpdate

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


@public()
class STILE(PPO):
    """Synthetic Trajectory self-Imitation LEarning.

    It takes every argument of ``PPO``, and by keyword those from ``nu`` on.

    :param policy: as for ``PPO``
    :param env: as for ``PPO``
    :param nu: the imitation objective's weight, from 0 (PPO) to 1; None follows the reward's density
    :param stitching: False imitates real trajectories alone; None stitches unless observations hold images
    :param threshold: δ, the longest jump between standardised states; None tunes it
    :param metric: the distance test, ``"l2"`` or ``"linf"``
    :param horizon: the longest path; longer episodes are ranked in stretches of this length
    :param store_size: recent transitions kept for stitching
    :param store_best: best real episodes kept for stitching beside them
    :param n_elites: trajectories in the priority buffer, and paths read at each synthesis
    :param n_neighbours: the most jumps that may leave one transition
    :param epsilon_unused: ε₁, the chance of a random successor where the best one is new to the path
    :param epsilon_used: ε₂, the same where the path has already taken it
    :param synthesis_interval: environment steps between syntheses
    :param discriminator_lr: the discriminator's step size
    :param imitation_reward: ``"survival"`` is the thesis's -log(1 - D), ``"haste"`` is log D, and ``"auto"`` mixes
        them by whether long episodes score better; ``"constant"``, a control, is ``"auto"`` with D held at one half
    :param credit: how a reward paid only at an episode's end is shared among its steps: by a fitted ``"model"``,
        ``"even"``-ly, or ``"none"``; ``"auto"`` is the model, unless ``nu`` is 0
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
        checks.known_settings("STILE", kwargs, arguments_of(STILE))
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
        own = ImitationSettings.of(self)
        vars(self).update(vars(own))
        sizes = features.encoded_size(self.observation_space), features.encoded_size(self.action_space)
        n_envs = 0 if self.env is None else self.n_envs
        self.imitation = SelfImitation(own, *sizes, self.seed, features.has_image(self.observation_space), n_envs)
        super()._setup_model()
        if files.ATTRIBUTE in vars(self):
            self.imitation.load(files.from_text(vars(self).pop(files.ATTRIBUTE)))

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
        self.imitation_advantages = feedback.advantages * np.float32(scale)
        self.current_nu = feedback.nu

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        progress = self._current_progress_remaining
        clip_range = self.clip_range(progress)  # type: ignore[operator]
        clip_range_vf = None if self.clip_range_vf is None else self.clip_range_vf(progress)  # type: ignore[operator]
        streams = TwoStreamBuffer(self.rollout_buffer, self.imitation_advantages, self.current_nu)
        epochs = []
        for epoch in range(self.n_epochs):
            figures, stopped = self._current_update().epoch(
                streams, float(clip_range), clip_range_vf and float(clip_range_vf)
            )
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
        return [*super()._excluded_save_params(), "imitation", "imitation_advantages", "_update"]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        setattr(self, files.ATTRIBUTE, files.to_text(self.imitation.state()))
        try:
            super().save(path, exclude, include)
        finally:
            delattr(self, files.ATTRIBUTE)

    @classmethod
    def load(cls: type[SelfSTILE], path: Any, *args: Any, **kwargs: Any) -> SelfSTILE:  # type: ignore[override]
        settings.check_load_overrides(cls, kwargs)
        return super().load(path, *args, **kwargs)

    def get_parameters(self) -> dict[str, dict]:
        """PPO's entries, and under ``"imitation"`` the discriminator, second critic and trajectories."""
        if hasattr(self, files.ATTRIBUTE):  # in save()
            return super().get_parameters()
        return super().get_parameters() | {"imitation": {k: torch.tensor(v) for k, v in self.imitation.state().items()}}

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        if isinstance(load_path_or_dict, dict):
            parameters = dict(load_path_or_dict)
            state = {name: tensor.cpu().numpy() for name, tensor in parameters.pop("imitation", {}).items()}
        else:
            parameters, state = load_path_or_dict, files.read(load_path_or_dict)
        super().set_parameters(parameters, exact_match, device)
        if state:
            self.imitation.load(state)

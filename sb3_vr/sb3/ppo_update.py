"""STILE's policy update through autograd. It serves every policy, buffer and optimizer."""

from collections import defaultdict
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor

from sb3_vr.core import ppo
from sb3_vr.core.svrg import NonFiniteGradientError

if TYPE_CHECKING:
    from sb3_vr.sb3.stile import STILE


@cache
def with_imitation_stream(buffer_class: type[RolloutBuffer]) -> type[RolloutBuffer]:
    """``buffer_class``, whose minibatches also carry ``imitation_advantages``."""

    class TwoStreamBuffer(buffer_class):  # type: ignore[valid-type, misc]
        imitation_advantages: np.ndarray  # in the order of swap_and_flatten

        def _get_samples(self, batch_inds: np.ndarray, *args: Any, **kwargs: Any) -> Any:
            samples = super()._get_samples(batch_inds, *args, **kwargs)
            imitation = self.to_torch(self.imitation_advantages[batch_inds])
            return SimpleNamespace(**samples._asdict(), imitation_advantages=imitation)

    return TwoStreamBuffer


def _standardised(advantages: Tensor) -> Tensor:
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


class PolicyUpdate:
    """Acts with a model's policy, and runs one epoch of updates at a time."""

    def __init__(self, model: "STILE") -> None:
        self.model = model

    def is_current(self) -> bool:
        return True

    @torch.no_grad()
    def act(self, observations: Any) -> tuple[Any, np.ndarray, Tensor, Tensor]:
        """The observations as tensors, and the sampled actions, their values and their log-probabilities."""
        tensor = obs_as_tensor(observations, self.model.device)
        actions, values, log_probs = self.model.policy(tensor)
        return tensor, actions.cpu().numpy(), values, log_probs

    def epoch(self, clip_range: float, clip_range_vf: float | None) -> tuple[dict[str, np.ndarray], bool]:
        """Each minibatch's figures, by their logger names, and whether ``target_kl`` cut the epoch short."""
        model = self.model
        figures: dict[str, list[Tensor]] = defaultdict(list)
        stopped = False
        for batch in model.rollout_buffer.get(model.batch_size):
            loss, batch_figures = self._loss(batch, clip_range, clip_range_vf)
            for name, value in batch_figures.items():
                figures[name].append(value.detach())
            stopped = model.target_kl is not None and batch_figures["approx_kl"].item() > 1.5 * model.target_kl
            if stopped:
                break
            model.policy.optimizer.zero_grad()
            loss.backward()
            if not torch.nn.utils.clip_grad_norm_(model.policy.parameters(), model.max_grad_norm).isfinite():
                raise NonFiniteGradientError
            model.policy.optimizer.step()
        return {name: torch.stack(values).cpu().numpy() for name, values in figures.items()}, stopped

    def _loss(self, batch: Any, clip_range: float, clip_range_vf: float | None) -> tuple[Tensor, dict[str, Tensor]]:
        model = self.model
        actions = batch.actions.long().flatten() if isinstance(model.action_space, spaces.Discrete) else batch.actions
        values, log_prob, entropy = model.policy.evaluate_actions(batch.observations, actions)
        true, imitation = batch.advantages, batch.imitation_advantages
        if model.normalize_advantage and len(true) > 1:
            true, imitation = _standardised(true), _standardised(imitation)
        log_ratio = log_prob - batch.old_log_prob
        ratio = log_ratio.exp()
        policy_loss = -ppo.mixed_objective(ratio, true, imitation, model.current_nu, clip_range).mean()
        values = values.flatten()
        if clip_range_vf is not None:
            values = batch.old_values + (values - batch.old_values).clamp(-clip_range_vf, clip_range_vf)
        value_loss = torch.nn.functional.mse_loss(batch.returns, values)
        entropy_loss = log_prob.mean() if entropy is None else -entropy.mean()
        with torch.no_grad():
            figures = {
                "policy_gradient_loss": policy_loss,
                "value_loss": value_loss,
                "entropy_loss": entropy_loss,
                "approx_kl": (ratio - 1 - log_ratio).mean(),
                "clip_fraction": ((ratio - 1).abs() > clip_range).float().mean(),
            }
        return policy_loss + model.ent_coef * entropy_loss + model.vf_coef * value_loss, figures

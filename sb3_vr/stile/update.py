"""STILE's policy update through autograd. It serves every policy, buffer and optimizer."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from torch import Tensor

from sb3_vr.hosts.watch import alteration
from sb3_vr.stile import ppo
from sb3_vr.stile.buffer import TwoStreamBuffer
from sb3_vr.svrg.rule import NonFiniteGradientError


def _standardised(advantages: Tensor) -> Tensor:
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


def _may_fuse(optimizer: Any) -> bool:
    """Whether this is Adam on the CPU, with the choice of kernel left to torch, whose choice there is the slowest."""
    return type(optimizer) is torch.optim.Adam and all(
        group["fused"] is group["foreach"] is None
        and not (group["differentiable"] or group["capturable"])
        and all(p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in group["params"])
        for group in optimizer.param_groups
    )


def _prefers_channels_last(policy: Any) -> bool:
    """The CPU's convolutions are faster on that layout. A user's own code might ``view`` the images, and fail on it."""
    is_nature_cnn = type(policy.features_extractor) is NatureCNN
    return is_nature_cnn and policy.device.type == "cpu" and alteration(list(policy.modules())) is None


@contextmanager
def _fused(optimizer: Any) -> Iterator[None]:
    """For one step only, so that files stay as stock PPO writes them."""
    for group in optimizer.param_groups:
        group["fused"] = True
    try:
        yield
    finally:
        for group in optimizer.param_groups:
            group["fused"] = None


class PolicyUpdate:
    """Acts with a model's policy, and runs one epoch of updates at a time."""

    path = "torch"

    def __init__(self, model: Any, reason: str) -> None:
        self.model, self.reason = model, reason

    def acts_as_model(self) -> bool:
        return True

    def learns_as_model(self) -> bool:
        return True

    @torch.no_grad()
    def act(self, observations: Any, **masks: Any) -> tuple[Any, np.ndarray, Tensor, Tensor]:
        """The observations as tensors, and the sampled actions, their values and their log-probabilities."""
        tensor = obs_as_tensor(observations, self.model.device)
        actions, values, log_probs = self.model.policy(tensor, **masks)
        return tensor, actions.cpu().numpy(), values, log_probs

    def epoch(
        self, streams: TwoStreamBuffer, clip_range: float, clip_range_vf: float | None
    ) -> tuple[dict[str, np.ndarray], bool]:
        """Each minibatch's figures, by their logger names, and whether ``target_kl`` cut the epoch short."""
        model = self.model
        figures: dict[str, list[Tensor]] = defaultdict(list)
        stopped, fuses = False, model.backend != "torch" and _may_fuse(model.policy.optimizer)
        reorders = model.backend != "torch" and _prefers_channels_last(model.policy)
        for batch in streams.get(model.batch_size):
            if reorders:
                batch.observations = batch.observations.to(memory_format=torch.channels_last)
            loss, batch_figures = self._loss(batch, streams.nu, clip_range, clip_range_vf)
            for name, value in batch_figures.items():
                figures[name].append(value.detach())
            stopped = model.target_kl is not None and batch_figures["approx_kl"].item() > 1.5 * model.target_kl
            if stopped:
                break
            model.policy.optimizer.zero_grad()
            loss.backward()
            if not torch.nn.utils.clip_grad_norm_(model.policy.parameters(), model.max_grad_norm).isfinite():
                raise NonFiniteGradientError
            with _fused(model.policy.optimizer) if fuses else nullcontext():
                model.policy.optimizer.step()
        return {name: torch.stack(values).cpu().numpy() for name, values in figures.items()}, stopped

    def likelihood_gradient(self, observations: Any, actions: np.ndarray, entropy_weight: float) -> float:
        """Set the gradient of the actions' mean negative log-likelihood, less a bonus for entropy. Returns the former.

        Each parameter's ``grad`` must be None before. The critic's own stay so.
        """
        model = self.model
        chosen = torch.as_tensor(actions, device=model.device)
        chosen = chosen.long().flatten() if isinstance(model.action_space, spaces.Discrete) else chosen.float()
        _, log_probs, entropy = model.policy.evaluate_actions(obs_as_tensor(observations, model.device), chosen)
        loss = -log_probs.mean()
        (loss if entropy is None else loss - entropy_weight * entropy.mean()).backward()
        return loss.item()

    def _loss(
        self, batch: Any, nu: float, clip_range: float, clip_range_vf: float | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        model = self.model
        actions = batch.actions.long().flatten() if isinstance(model.action_space, spaces.Discrete) else batch.actions
        masks = {"action_masks": batch.action_masks} if hasattr(batch, "action_masks") else {}
        values, log_prob, entropy = model.policy.evaluate_actions(batch.observations, actions, **masks)
        true, imitation = batch.advantages, batch.imitation_advantages
        if model.normalize_advantage and len(true) > 1:
            true, imitation = _standardised(true), _standardised(imitation)
        log_ratio = log_prob - batch.old_log_prob
        ratio = log_ratio.exp()
        policy_loss = -ppo.mixed_objective(ratio, true, imitation, nu, clip_range).mean()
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


def summary(model: Any, epochs: list[dict[str, np.ndarray]]) -> dict[str, float]:
    """PPO's ``train/`` figures, from those of each epoch's minibatches."""
    last = {name: float(values[-1]) for name, values in epochs[-1].items()}
    logged = {name: float(np.concatenate([each[name] for each in epochs]).mean()) for name in last}
    buffer = model.rollout_buffer
    logged |= {
        "approx_kl": float(epochs[-1]["approx_kl"].mean()),
        "loss": last["policy_gradient_loss"]
        + model.ent_coef * last["entropy_loss"]
        + model.vf_coef * last["value_loss"],
        "explained_variance": explained_variance(buffer.values.ravel(), buffer.returns.ravel()),
    }
    return logged | ({"std": model.policy.log_std.exp().mean().item()} if hasattr(model.policy, "log_std") else {})

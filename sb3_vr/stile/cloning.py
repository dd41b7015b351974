"""Teach the policy chosen actions directly, by their likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from sb3_vr.fast.units import standardised
from sb3_vr.stile import thresholds
from sb3_vr.stile.raw_view import RawView
from sb3_vr.stile.update import PolicyUpdate

Lesson = tuple[Any, Any]  # a raw observation, and an action as the env takes it


def stacked(observations: Sequence[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.array([each[key] for each in observations]) for key in observations[0]}
    return np.array(observations)


class Cloner:
    """It has an Adam of its own, since these gradients are of another size than PPO's."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._optimizer: torch.optim.Adam | None = None

    def teach(
        self, update: PolicyUpdate, sets: Sequence[Sequence[Lesson]], steps: int, frame: np.ndarray | None
    ) -> float:
        """Each set counts alike, so a short path weighs more for each step than a long one. Returns the mean loss.

        :param frame: that of the policy's inputs, while it is in standard units
        """
        model = update.model
        policy, group = model.policy, model.policy.optimizer.param_groups[0]
        params = [p for each in policy.optimizer.param_groups for p in each["params"] if p.requires_grad]
        if self._optimizer is None or list(map(id, self._optimizer.param_groups[0]["params"])) != list(map(id, params)):
            self._optimizer = torch.optim.Adam(params, fused=True)
        self._optimizer.param_groups[0]["lr"] = thresholds.CLONING_RATE * max(float(group["lr"]), 0.0)
        view, losses = RawView(model.observation_space, model.get_vec_normalize_env()), []
        gradients = [param.grad for param in params]
        for _ in range(steps):
            draws = zip(
                self._rng.integers(len(sets), size=thresholds.CLONING_BATCH).tolist(),
                self._rng.random(thresholds.CLONING_BATCH).tolist(),
                strict=True,
            )
            observations, actions = zip(*(sets[i][int(at * len(sets[i]))] for i, at in draws), strict=True)
            taken = np.array(actions)
            if isinstance(model.action_space, spaces.Box):
                taken = (policy.scale_action(taken) if policy.squash_output else taken).reshape(len(taken), -1)
            inputs = view.for_policy(stacked(observations))
            inputs = inputs if frame is None else standardised(model.observation_space, inputs, frame)
            for param in params:
                param.grad = None
            losses.append(update.likelihood_gradient(inputs, taken, thresholds.CLONING_ENTROPY))
            if torch.nn.utils.clip_grad_norm_(params, model.max_grad_norm).isfinite():
                self._optimizer.step()
        for param, gradient in zip(params, gradients, strict=True):
            param.grad = gradient
        return float(np.mean(losses))

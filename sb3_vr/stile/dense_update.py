"""STILE's policy update in NumPy, for SB3's own perceptron policy on the CPU. It equals the autograd one."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import Tensor, nn

from sb3_vr.common.features import map_fields
from sb3_vr.common.masks import choices
from sb3_vr.fast.dense import DenseNet, is_dense
from sb3_vr.fast.model import BACKEND, SWITCHED_OFF
from sb3_vr.fast.policy_heads import (
    BernoulliHead,
    CategoricalHead,
    GaussianHead,
    Head,
    MultiCategoricalHead,
    StateDependentHead,
    masked,
)
from sb3_vr.fast.rows import as_rows, row_reader
from sb3_vr.fast.stepper import FusedStepper
from sb3_vr.hosts.watch import NetworkWatch, alteration, network_alteration
from sb3_vr.stile import ppo
from sb3_vr.stile.buffer import TwoStreamBuffer, own_buffer
from sb3_vr.stile.update import PolicyUpdate
from sb3_vr.svrg.noise import KEPT_GRADIENT_VALUES
from sb3_vr.svrg.optimizer import SVRGOptimizer

_METHODS = frozenset(dir(RolloutBuffer))
# By name, since sb3-contrib's maskable twins are optional. ``alteration`` tells a user's class of the same name.
_POLICIES = ("ActorCriticPolicy", "MultiInputActorCriticPolicy")
_HEADS: dict[str, Callable[[Any, Any, DenseNet], Head]] = {
    "DiagGaussian": lambda policy, gradients, _: GaussianHead(*_log_std(policy, gradients)),
    "StateDependentNoise": lambda policy, gradients, actor: StateDependentHead(
        *_log_std(policy, gradients), policy.action_dist, actor
    ),
    "Categorical": lambda *_: CategoricalHead(),
    "MaskableCategorical": lambda *_: CategoricalHead(),
    "Bernoulli": lambda *_: BernoulliHead(),
    **dict.fromkeys(
        ("MultiCategorical", "MaskableMultiCategorical", "MaskableBernoulli"),
        lambda policy, *_: MultiCategoricalHead(choices(policy.action_space)),
    ),
}


def _log_std(policy: Any, gradients: Any) -> tuple[np.ndarray, np.ndarray]:
    return policy.log_std.detach().numpy(), gradients[policy.log_std].numpy()


def _distribution(policy: Any) -> str:
    return type(policy.action_dist).__name__.removesuffix("Distribution")


def _layers(policy: ActorCriticPolicy) -> tuple[list[nn.Module], list[nn.Module]]:
    extractor = policy.mlp_extractor
    return [*extractor.policy_net, policy.action_net], [*extractor.value_net, policy.value_net]


def _means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The mean of each minibatch, where those begin at ``starts``."""
    return (np.add.reduceat(values, starts) / np.diff(starts, append=len(values))).astype(np.float32)


def _standardised(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Within each minibatch; as in PPO, one of a single row is left alone."""
    sizes = np.diff(starts, append=len(values))
    centred = values - np.repeat(_means(values, starts), sizes)
    std = np.sqrt(np.add.reduceat(centred * centred, starts) / np.maximum(sizes - 1, 1))
    return np.where(np.repeat(sizes > 1, sizes), centred / np.repeat(std + 1e-8, sizes), values).astype(np.float32)


def _epoch_gradients_fit(model: PPO) -> bool:
    minibatches = -(-model.n_steps * model.n_envs // model.batch_size)
    return minibatches > 1 and minibatches * sum(p.numel() for p in model.policy.parameters()) <= KEPT_GRADIENT_VALUES


def why_not_dense(model: Any) -> str | None:
    """What keeps the model from NumPy, in a few words; None if it is shown to be the plain one."""
    policy, buffer = model.policy, own_buffer(model)
    if BACKEND("backend", model.backend) == "torch":
        return SWITCHED_OFF
    if type(policy).__name__.removeprefix("Maskable") not in _POLICIES:
        return f"the policy is {type(policy).__name__}"
    if _distribution(policy) not in _HEADS:
        return f"actions are {_distribution(policy)}"
    if any(getattr(policy.action_dist, name, None) for name in ("bijector", "use_expln", "learn_features")):
        return "gSDE has a further option"
    params = list(policy.parameters())
    if reason := network_alteration(policy, params, policy.optimizer) or alteration([policy.action_dist, buffer]):
        return reason
    extractors = {type(policy.pi_features_extractor), type(policy.vf_features_extractor)}
    if not (
        type(policy.mlp_extractor) is MlpExtractor
        and type(policy.mlp_extractor.policy_net) is type(policy.mlp_extractor.value_net) is nn.Sequential
        and extractors == {type(policy.features_extractor)}
        and row_reader(policy) is not None
        and all(map(is_dense, _layers(policy)))
        and sum(2 * len(layers[::2]) for layers in _layers(policy)) + hasattr(policy, "log_std") == len(params)
    ):
        return "not a perceptron on the CPU"
    if not FusedStepper.fits(params, policy.optimizer):
        return "the optimizer is not plain Adam"
    if isinstance(policy.optimizer, SVRGOptimizer) and not _epoch_gradients_fit(model):
        return "SVRGAdam's epoch does not fit"
    return None


class DensePolicyUpdate(PolicyUpdate):
    path = "numpy"

    def __init__(self, model: Any) -> None:
        super().__init__(model, "the model is plain")
        policy = self._policy = model.policy
        self._stepper = FusedStepper(list(policy.parameters()), policy.optimizer)
        gradients = dict(zip(self._stepper.params, self._stepper.views, strict=True))
        self._actor, self._critic = (DenseNet(layers, gradients) for layers in _layers(policy))
        critic = {param for layer in _layers(policy)[1] for param in layer.parameters()}
        self._actor_gradients = [(param, view) for param, view in gradients.items() if param not in critic]
        self._head = _HEADS[_distribution(policy)](policy, gradients, self._actor)
        self._read: Any = row_reader(policy)
        self._action_shape = (-1, *(model.action_space.shape or ()))
        modules = list(policy.modules())
        self._watch, self._parts = NetworkWatch(modules, [*modules, policy.action_dist]), self._parts_now()

    def _parts_now(self) -> tuple[Any, ...]:
        model: Any = self.model
        buffer = own_buffer(model)
        return model.backend, model.batch_size, buffer, type(buffer), _METHODS.intersection(vars(buffer))

    def acts_as_model(self) -> bool:
        return self._policy is self.model.policy and self._watch.acts_alike()

    def learns_as_model(self) -> bool:
        same_parts = self._policy is self.model.policy and self._parts == self._parts_now()
        return same_parts and self._watch.learns_alike() and self._stepper.serves(self._policy.optimizer)

    def act(self, observations: Any, **masks: Any) -> tuple[Any, np.ndarray, Tensor, Tensor]:
        rows = self._read(observations)
        actions, log_probs = self._head.sample(masked(self._actor.forward(rows), masks.get("action_masks")))
        values = torch.from_numpy(self._critic.forward(rows))
        return (
            map_fields(torch.from_numpy, observations),
            actions.reshape(self._action_shape),
            values,
            torch.from_numpy(log_probs),
        )

    def likelihood_gradient(self, observations: Any, actions: np.ndarray, entropy_weight: float) -> float:
        log_probs, _ = self._head.evaluate(self._actor.forward(self._read(observations)), as_rows(actions))
        self._actor.backward(self._head.backward(np.full_like(log_probs, -1 / len(actions)), -entropy_weight))
        for param, gradient in self._actor_gradients:
            param.grad = gradient
        return -float(log_probs.mean())

    def _noises(self, batches: list[slice], differentiate: Callable[[slice], float]) -> Iterable[Tensor | None]:
        """For SVRGAdam: each minibatch's gradient at the epoch's first weights, less their mean."""
        if not isinstance(self._stepper.optimizer, SVRGOptimizer):
            return [None] * len(batches)
        gradients = torch.empty(len(batches), len(self._stepper.gradient), dtype=torch.float32)
        for batch, gradient in zip(batches, gradients, strict=True):
            differentiate(batch)
            gradient.copy_(self._stepper.gradient)
        self._stepper.variance.new_snapshot(0.0)
        return gradients.sub_(gradients.mean(dim=0))

    def epoch(
        self, streams: TwoStreamBuffer, clip_range: float, clip_range_vf: float | None
    ) -> tuple[dict[str, np.ndarray], bool]:
        model, size = self.model, self.model.batch_size
        buffer: Any = streams.rollout
        count = buffer.buffer_size * buffer.n_envs
        # The buffer's own shuffle, on rows still laid out by step and env.
        order = np.random.permutation(count)
        rows = order % buffer.buffer_size * buffer.n_envs + order // buffer.buffer_size
        rows = order if buffer.generator_ready else rows
        observations = self._read(map_fields(lambda array: array.reshape(count, -1)[rows], buffer.observations))
        actions = as_rows(buffer.actions.reshape(count, -1)[rows])
        true, old_log_probs, old_values, returns = (
            a.ravel()[rows] for a in (buffer.advantages, buffer.log_probs, buffer.values, buffer.returns)
        )
        masks = buffer.action_masks.reshape(count, -1)[rows] > 0 if hasattr(buffer, "action_masks") else None
        imitation = streams.imitation_advantages[order]
        starts = np.arange(0, count, size)
        if model.normalize_advantage:
            true, imitation = _standardised(true, starts), _standardised(imitation, starts)
        gains, losses = ppo.gains_and_losses(true, imitation, streams.nu)
        log_ratios, value_errors = np.empty_like(true), np.empty_like(true)
        low, high = 1 - clip_range, 1 + clip_range

        def differentiate(batch: slice) -> float:
            """Write the minibatch's gradient, log-ratios and value errors, and return its entropy."""
            inputs, allowed = observations[batch], None if masks is None else masks[batch]
            log_probs, entropy = self._head.evaluate(masked(self._actor.forward(inputs), allowed), actions[batch])
            ratio = np.exp(np.subtract(log_probs, old_log_probs[batch], out=log_ratios[batch]))
            unclipped = gains[batch] * (ratio <= high) + losses[batch] * (ratio >= low)
            delta = self._head.backward(unclipped * ratio / -len(inputs), -model.ent_coef)
            self._actor.backward(delta if allowed is None else delta * allowed)
            values = self._critic.forward(inputs)[:, 0]
            by_value: Any = np.float32(2 * model.vf_coef / len(inputs))
            if clip_range_vf is not None:
                change = values - old_values[batch]
                values = old_values[batch] + change.clip(-clip_range_vf, clip_range_vf)
                by_value = by_value * (np.abs(change) <= clip_range_vf)
            self._critic.backward((np.subtract(values, returns[batch], out=value_errors[batch]) * by_value)[:, None])
            return entropy

        batches = [slice(start, start + size) for start in range(0, count, size)]
        entropies, stopped = [], False
        self._stepper.begin()
        try:
            for batch, noise in zip(batches, self._noises(batches, differentiate), strict=True):
                entropies.append(differentiate(batch))
                if model.target_kl is not None:
                    stopped = bool(np.mean(np.expm1(log_ratios[batch]) - log_ratios[batch]) > 1.5 * model.target_kl)
                    if stopped:
                        break
                self._stepper.step(model.max_grad_norm, noise)
                if noise is not None:
                    self._stepper.measure()
        finally:
            self._stepper.finish()
        seen, starts = slice(len(entropies) * size), starts[: len(entropies)]
        ratio = np.exp(log_ratios[seen])
        objective = gains[seen] * np.minimum(ratio, high) + losses[seen] * np.maximum(ratio, low)
        return {
            "policy_gradient_loss": -_means(objective, starts),
            "value_loss": _means(value_errors[seen] ** 2, starts),
            "entropy_loss": -np.array(entropies),
            "approx_kl": _means(ratio - 1 - log_ratios[seen], starts),
            "clip_fraction": _means((np.abs(ratio - 1) > clip_range).astype(np.float32), starts),
        }, stopped

"""SVRGAdam, which finds the SB3 model that builds it."""

from collections.abc import Iterable
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.save_util import recursive_getattr, recursive_setattr

from sb3_vr.common.names import public
from sb3_vr.hosts import call_stack, sb3
from sb3_vr.svrg.link import Link
from sb3_vr.svrg.optimizer import ADAM_DEFAULTS, SVRGOptimizer


def _descends_from(instance: object, name: str) -> bool:
    """By name, since sb3-contrib need not be installed."""
    return any(parent.__name__ == name for parent in type(instance).__mro__)


def _host_adam_settings(model: BaseAlgorithm, policy: object) -> dict[str, Any]:
    """What the model would give Adam, and withholds from any other class."""
    if isinstance(policy, ActorCriticPolicy) or _descends_from(policy, "MaskableActorCriticPolicy"):
        return {"eps": 1e-5}
    if _descends_from(model, "QRDQN"):
        return {"eps": 0.01 / vars(model)["batch_size"]}
    if _descends_from(policy, "CrossQPolicy"):
        return {"betas": (0.5, 0.999)}
    return {}


@public()
class SVRGAdam(SVRGOptimizer):
    """Adam on variance-reduced gradients.

    In an SB3 model, ``policy_kwargs=dict(optimizer_class=SVRGAdam)`` is all it takes. In a loop of your own, call
    ``snapshot(closure)`` with a closure over many rows, then ``step(closure)`` for each minibatch.

    :param params: parameters, or param groups
    :param lr: Adam's step size
    :param settings: Adam's ``betas``, ``eps``, ``weight_decay``, ``decoupled_weight_decay``, ``amsgrad``,
        ``maximize``, ``foreach`` and ``fused``, and those below
    :param correction: a fixed weight from 0 (Adam) to 1 (classic SVRG); None fits it at each step
    :param snapshot_every: updates between snapshots, where a replay buffer is sampled
    :param snapshot_size: rows behind the snapshot's mean gradient; None follows the batch size
    :param rule: ``"default"`` corrects every Adam step; ``"thesis"`` is Algorithm 3.1
    :param inner_lr: the thesis rule's inner step size
    :param inner_steps: the thesis rule's inner steps for each Adam step
    """

    def __init__(self, params: Iterable[Any], lr: float | torch.Tensor = 1e-3, **settings: Any) -> None:
        model, policy = call_stack.model_being_built(BaseAlgorithm, torch.nn.Module)
        if model is not None:
            settings = _host_adam_settings(model, policy) | settings
        super().__init__(params, lr, **settings)
        if model is not None:
            Link.attach(model)


def use_svrg(model: BaseAlgorithm, **settings: Any) -> BaseAlgorithm:
    """Make an SB3 model train with SVRGAdam from here on, and in the files that it saves. Returns the model.

    An Adam hands over its moments and settings; an SVRGAdam put into the policy by hand is linked as it is.

    :param model: any SB3 or sb3-contrib model with a torch optimizer
    :param settings: for SVRGAdam
    """
    names = sb3.optimizer_paths(model)
    if not names:
        raise ValueError(f"{type(model).__name__} trains without a torch optimizer, so SVRGAdam has nothing to do.")
    replacements = {}
    for name in names:
        old = recursive_getattr(model, name)
        is_adam = isinstance(old, torch.optim.Adam | SVRGOptimizer)
        kept = {key: old.defaults[key] for key in ADAM_DEFAULTS if key in old.defaults} if is_adam else {}
        if isinstance(old, SVRGOptimizer):
            kept |= vars(old.settings)
        arguments = (kept if is_adam else _host_adam_settings(model, model.policy)) | settings
        groups = [{"params": group["params"]} for group in old.param_groups]
        new = SVRGAdam(groups, old.defaults["lr"], **arguments)
        if is_adam:
            new.load_state_dict(old.state_dict())
            for group in new.param_groups:
                group.update({key: new.defaults[key] for key in settings if key in ADAM_DEFAULTS})
        replacements[name] = old if isinstance(old, SVRGAdam) and not settings else new
    for name, optimizer in replacements.items():
        recursive_setattr(model, name, optimizer)
    model.policy_kwargs = model.policy_kwargs | {"optimizer_class": SVRGAdam, "optimizer_kwargs": arguments}
    if _descends_from(model, "SVRDQN"):
        vars(model).update(vars(new.settings), optimizer_class=None)
    Link.attach(model)
    return model

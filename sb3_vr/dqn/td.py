"""Temporal-difference targets and loss. ``n`` is the number of rows and ``A`` the number of actions."""

import math

import torch
from torch import Tensor

from sb3_vr.common.values import Values, clipped

_LOWEST = torch.finfo(torch.float32).min


def td_targets(
    rewards: Tensor, terminated: Tensor, discounts: Tensor | float, next_target_q: Tensor, next_online_q: Tensor | None
) -> Tensor:
    """``r + γ Q_target(s', a*)``, (n, 1). The online values (n, A) choose ``a*`` for Double Q; else the target's do."""
    chooser = next_target_q if next_online_q is None else next_online_q
    return rewards + (1 - terminated) * discounts * next_target_q.gather(1, chooser.argmax(dim=1, keepdim=True))


def action_mask(actions: Tensor, n_actions: int) -> Tensor:
    """(n, 1) actions as (n, A) rows of zeros with a single one."""
    return torch.zeros(len(actions), n_actions, device=actions.device).scatter_(1, actions.long(), 1.0)


def huber_derivative(errors: Values, weights: Values) -> Values:
    """The derivative of :func:`huber_loss` by ``errors``."""
    return clipped(errors, -1.0, 1.0) * weights


def huber_loss(errors: Values, weights: Values) -> Values:
    """The weighted sum of Huber losses. With ``errors = Q - target`` and ``weights = mask / n``, it is DQN's loss."""
    errors = clipped(errors, _LOWEST, math.inf)  # an action that is ruled out has Q = -inf, and no weight
    slopes = clipped(errors, -1.0, 1.0)
    return ((errors - slopes / 2) * (slopes * weights)).sum()


def action_gaps(target_q: Tensor, best: Tensor, actions: Tensor, limit: float) -> Tensor:
    """``max(Q(s, a) - max Q(s, ·), -limit)``, (n, 1). Advantage learning adds a share of it to each target.

    That lowers the values of the other actions and leaves the best one's, so noise swaps them less often.

    :param best: ``target_q``, without the actions that are ruled out
    """
    return (target_q.gather(1, actions.long()) - best.amax(dim=1, keepdim=True)).clamp_(-limit, 0.0)


def allowed(values: Tensor, masks: Tensor | None) -> Tensor:
    """With -inf for the actions that are ruled out, unless all are."""
    return values if masks is None else values.masked_fill(~masks & masks.any(dim=1, keepdim=True), -math.inf)

"""SVRDQN's updates. The loss is always RLlib's own, so all its options, and a subclass's loss, are served."""

import copy
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from torch import Tensor

from sb3_vr.common import checks
from sb3_vr.common.names import public
from sb3_vr.common.randomness import torch_streams_kept
from sb3_vr.dqn import td
from sb3_vr.dqn.updates import decay_weights
from sb3_vr.hosts.patching import replaced
from sb3_vr.hosts.rllib import OpenDQNLearner
from sb3_vr.svrg.optimizer import SVRGOptimizer, flatten, unflatten
from sb3_vr.svrg.rule import SVRGSettings, take_noise


class _Unlogged(MetricsLogger):
    """Each call of the loss logs its TD errors, and prioritised replay needs exactly one for each row it drew."""

    def log_value(self, *args: Any, **kwargs: Any) -> None:
        pass

    log_dict = log_value


@public("sb3_vr.rllib")
class SVRDQNLearner(OpenDQNLearner):
    """Keeps a frozen copy of the module, its target network included, as the snapshot.

    :param config: an :class:`SVRDQNConfig`
    """

    config: Any
    _snapshot: Any = None
    _corrects = True

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        if module_id != DEFAULT_MODULE_ID:  # a helper beside the Q-network, such as a curiosity model
            if config.rule == "thesis":
                raise ValueError(f"rule='thesis' would never update the module {module_id!r}: use the default rule.")
            return super().configure_optimizers_for_module(module_id, config)
        params = self.get_parameters(self.module[module_id])
        self._svrg = SVRGOptimizer(params, eps=config.adam_epsilon, **vars(SVRGSettings.of(config)))
        self._unlogged = _Unlogged()
        self._inner_rng = np.random.default_rng(None if config.seed is None else [config.seed, self.place_in_group])
        self.register_optimizer(module_id=module_id, optimizer=self._svrg, params=params, lr_or_lr_schedule=config.lr)

    def wants_snapshot(self) -> bool:
        """Call when one is due. All learners measure the same gradients, and so give the same answer."""
        self._corrects = self._svrg.pauses.review(self._svrg.variance, self._svrg.settings)
        return self._corrects

    def begin_snapshot(self, shared_error: float) -> None:
        """Keep the current weights. :meth:`add_to_snapshot` then gives them their mean gradient."""
        live: Any = self.module[DEFAULT_MODULE_ID].unwrapped()
        if self._snapshot is None:
            self._snapshot = copy.deepcopy(live)
            copies = dict(zip(live.parameters(), self._snapshot.parameters(), strict=True))
            self._trained = [param for param in self._svrg.parameters() if param.requires_grad]
            self._copies = [copies[param] for param in self._trained]
        self._snapshot.load_state_dict(live.state_dict())
        self._mean_gradient = torch.zeros_like(flatten(self._trained))
        self._batches_in_mean = 0
        self._svrg.variance.new_snapshot(shared_error)

    def add_to_snapshot(self, rows: list[Any], batches: int) -> None:
        """:param rows: this learner's share of as many rows as ``batches`` minibatches have"""
        with replaced(self, "metrics", self._unlogged):
            batch = self.batch_from(rows)
        self._noise(batch[DEFAULT_MODULE_ID], batches)

    def rescale_mean_gradient(self, factor: float) -> None:
        """Follow a change in the scale of the importance weights."""
        self._mean_gradient.mul_(factor)

    def _noise(self, batch: Any, batches: int) -> Tensor:
        """The gradient at the snapshot, over all learners' rows, less the mean gradient, which it then joins."""
        batch = self._with_action_gaps(self._snapshot, batch)
        # The generators are rewound, so the live module goes on to draw the same dropout.
        with replaced(self, "metrics", self._unlogged), torch_streams_kept(self._mean_gradient.device):
            loss: Any = self.compute_loss_for_module(
                module_id=DEFAULT_MODULE_ID,
                config=self.config.get_config_for_module(DEFAULT_MODULE_ID),
                batch=batch,
                fwd_out=self._snapshot.forward_train(batch),
            )
        gradient = flatten(torch.autograd.grad(loss, self._copies, materialize_grads=True))
        if self.distributed:
            # As DDP averages the live gradient. With the same noise too, all learners take the same step.
            torch.distributed.all_reduce(gradient)
            gradient /= self.config.num_learners
        self._batches_in_mean += batches
        return take_noise(gradient, self._mean_gradient, batches / self._batches_in_mean)

    @torch.no_grad()
    def _with_action_gaps(self, module: Any, rows: Any) -> Any:
        """Advantage learning adds to each target. By way of the reward, it reaches whichever loss is in use."""
        if not (share := float(self.config.advantage_learning)):
            return rows
        rewards, values = rows[Columns.REWARDS], module.forward_target(dict(rows))[QF_PREDS].flatten(end_dim=-2)
        gaps = td.action_gaps(values, values, rows[Columns.ACTIONS].reshape(-1, 1), limit=1.0)
        return dict(rows) | {Columns.REWARDS: rewards + share * gaps.view_as(rewards)}

    def update_on(self, batch: Any, **kwargs: Any) -> Any:
        if self._snapshot is None and self._svrg.settings.rule != "thesis":
            raise RuntimeError(
                "This learner has no snapshot, since only sb3_vr.rllib.SVRDQN draws the rows for one. Use "
                "SVRDQNConfig().build_algo(), or give Tune the class SVRDQN in place of 'DQN'."
            )
        rows = batch[DEFAULT_MODULE_ID]
        batch = dict(batch) | {
            DEFAULT_MODULE_ID: self._with_action_gaps(self.module[DEFAULT_MODULE_ID].unwrapped(), rows)
        }
        if self._svrg.settings.rule == "thesis":
            result = self._thesis_update(batch)
        else:
            self._svrg.host_step = self._step_for(rows)
            result = super().update_on(batch, **kwargs)
            self._svrg.pauses.count(1, self._svrg.variance)
        if rate := float(self.config.weight_decay):
            decay_weights(self._svrg, rate)
        return result

    def _step_for(self, rows: Any) -> Callable[[SVRGOptimizer], None]:
        if not self._corrects:
            return SVRGOptimizer.plain_step
        noise = dict(zip(self._trained, unflatten(self._noise(rows, 1), self._trained), strict=True))
        return lambda optimizer: optimizer.corrected_step(noise, self._clip_factor)

    def postprocess_gradients(self, gradients_dict: Any) -> Any:
        """RLlib's clipping, and what it multiplied the gradient by, so that the noise can shrink alike."""
        params = [param for param in self._svrg.parameters() if param.grad is not None]
        before = flatten([gradients_dict[param] for param in params])
        processed = super().postprocess_gradients(gradients_dict)
        after = flatten([processed[param] for param in params])
        as_one = self.config.grad_clip_by == "global_norm"
        self._clip_factor = (after.norm() / before.norm() if as_one else after / before).nan_to_num_(1.0)
        return processed

    def _thesis_update(self, batch: Any) -> Any:
        """Algorithm 3.1 on one batch. Only the pass over all its rows is logged, and sets their priorities."""
        rows = dict(batch[DEFAULT_MODULE_ID])
        size = len(rows[Columns.REWARDS])
        inner_size = checks.integer("inner_batch_size", self.config.inner_batch_size)

        def differentiate(indices: np.ndarray | None) -> Any:
            if indices is None:
                return self._differentiate(batch)
            with replaced(self, "metrics", self._unlogged):
                return self._differentiate({DEFAULT_MODULE_ID: tree.map_structure(itemgetter(indices), rows)})

        minibatches = self._inner_rng.integers(size, size=(self._svrg.settings.inner_steps, inner_size))
        return self._svrg.thesis_update(lambda indices: partial(differentiate, indices), size, minibatches)

    def _differentiate(self, batch: Any) -> Any:
        fwd_out: Any = self.module.forward_train(batch)
        losses = self.compute_losses(fwd_out=fwd_out, batch=batch)
        self.set_gradients(self.postprocess_gradients(self.compute_gradients(losses)))
        return fwd_out, losses, {}

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        figures = self._svrg.variance.read() | {"svrg_paused": int(not self._corrects)}
        self.metrics.log_dict(figures, key=DEFAULT_MODULE_ID, window=1)

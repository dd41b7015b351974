"""STILE's policy update: RLlib's PPO loss, with the two streams' objective in place of the clipped one."""

from typing import Any

import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.learner import POLICY_LOSS_KEY

from sb3_vr.common.names import public
from sb3_vr.hosts import rllib
from sb3_vr.rllib.episodes import IMITATION_ADVANTAGES
from sb3_vr.stile import ppo


@public("sb3_vr.rllib")
class MatchAdvantageScales(ConnectorV2):
    """Gives the imitation stream the true one's spread, so that ``nu`` weighs like with like.

    RLlib standardises the true stream together with the dummy step that it adds to each episode.
    """

    def __call__(self, *, batch: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        columns = batch[DEFAULT_MODULE_ID]
        if IMITATION_ADVANTAGES not in columns:
            raise RuntimeError(
                "These episodes have no imitation advantages, since only sb3_vr.rllib.STILE adds them. Use "
                "STILEConfig().build_algo(), or give Tune the class STILE in place of 'PPO'."
            )
        true, imitation = (
            columns[name][columns[Columns.LOSS_MASK]] for name in (Columns.ADVANTAGES, IMITATION_ADVANTAGES)
        )
        scale = true.std(correction=0) / (imitation.std(correction=0) + 1e-8)
        columns[IMITATION_ADVANTAGES] = (columns[IMITATION_ADVANTAGES] - imitation.mean()) * scale
        return batch


@public("sb3_vr.rllib")
class STILELearner(PPOTorchLearner):
    """Holds nothing of its own between updates: the algorithm sets ``nu`` before each.

    :param config: a :class:`STILEConfig`
    """

    nu = 0.0

    def build(self) -> None:
        super().build()
        rllib.append_connector(self, MatchAdvantageScales())

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Any:
        arguments: dict[str, Any] = {"module_id": module_id, "config": config, "fwd_out": fwd_out}
        if self.nu == 0 or module_id != DEFAULT_MODULE_ID:
            return super().compute_loss_for_module(batch=batch, **arguments)
        true = batch[Columns.ADVANTAGES]
        # With no advantages, PPO's loss is its value, entropy and KL terms alone.
        rest = super().compute_loss_for_module(batch={**batch, Columns.ADVANTAGES: torch.zeros_like(true)}, **arguments)
        distribution = self.module[module_id].unwrapped().get_train_action_dist_cls()
        log_probs = distribution.from_logits(fwd_out[Columns.ACTION_DIST_INPUTS]).logp(batch[Columns.ACTIONS])
        ratio = torch.exp(log_probs - batch[Columns.ACTION_LOGP])
        objective = ppo.mixed_objective(ratio, true, batch[IMITATION_ADVANTAGES], self.nu, config.clip_param)
        policy_loss = -objective[batch[Columns.LOSS_MASK]].mean()
        self.metrics.log_value((module_id, POLICY_LOSS_KEY), policy_loss, window=1)
        return rest + policy_loss

"""PPO that also imitates its own best trajectories."""

from typing import Self

from stable_baselines3 import PPO
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_vr.common.names import public
from sb3_vr.stile.algorithm import SelfImitating


@public()
class STILE(SelfImitating, PPO):  # type: ignore[misc]
    """Synthetic Trajectory self-Imitation LEarning.

    It takes every argument of ``PPO``, and by keyword those from ``nu`` on.

    :param policy: as for ``PPO``
    :param env: as for ``PPO``
    :param nu: the imitation objective's weight, from 0 (PPO) to 1; None follows how well it agrees with PPO's
    :param stitching: True also imitates stitched paths; None only shortens paths that restarts find;
        False does neither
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
    :param credit: how a late reward is paid in advance: by a fitted ``"model"``,
        ``"even"``-ly, or ``"none"``; ``"auto"`` is the model, unless ``nu`` is 0
    :param standardize: learn as under VecNormalize, with a policy in raw units; None does, unless ``nu`` is 0
        and nothing is paid in advance
    :param backend: ``"torch"`` switches the fast paths off
    """

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "STILE",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        self._note_unused_masks("use MaskableSTILE")
        with self._learning():
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
            )

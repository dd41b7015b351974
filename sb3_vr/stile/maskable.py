"""STILE on sb3-contrib's MaskablePPO."""

from typing import Any, Self

from sb3_contrib import MaskablePPO
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback

from sb3_vr.common.names import public
from sb3_vr.stile.algorithm import SelfImitating


@public()
class MaskableSTILE(SelfImitating, MaskablePPO):  # type: ignore[misc]
    """STILE with action masks. It takes every argument of ``MaskablePPO``, and by keyword those that STILE adds.

    :param policy: as for ``MaskablePPO``
    :param env: as for ``MaskablePPO``, with an ``action_masks()`` method
    """

    def __init__(self, policy: Any, env: GymEnv | str | None, *args: Any, **kwargs: Any) -> None:
        super().__init__(policy, env, *args, **kwargs)

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "MaskableSTILE",
        reset_num_timesteps: bool = True,
        use_masking: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        with self._learning():
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, use_masking, progress_bar
            )

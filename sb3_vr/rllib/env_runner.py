"""An env runner whose scores come from true starts and the true reward."""

from itertools import compress
from typing import Any

from sb3_vr.common.names import public
from sb3_vr.hosts.rllib import OpenEnvRunner
from sb3_vr.hosts.workers import Purpose


def _unmasked_return(episode: Any) -> float:
    """As MaskedReward records it."""
    record = episode.get_infos(-1).get("episode")
    if record is None:
        raise ValueError("A wrapper has ended an episode outside its Monitor: put the Monitor outermost.")
    return float(record["r"])


@public("sb3_vr.rllib")
class TrueScoreEnvRunner(OpenEnvRunner):
    """RLlib's env runner, aware of ``VisitedStateReset`` and ``MaskedReward``. Without them it changes nothing.

    Evaluation restarts no episode. Restarted training episodes are learned from, and left out of the episode metrics.

    :param config: any single-agent config
    """

    _restarts = _masks_rewards = _was_reset = _scoring = False

    def make_env(self) -> None:
        super().make_env()
        self._was_reset = False
        self._restarts = any(self._call_envs("has_wrapper_attr", "set_restarts"))
        # An env in a subprocess can be asked for little more than its wrappers' names.
        self._masks_rewards = any("<MaskedReward<" in layers for layers in self._call_envs("__str__"))
        if self._restarts:
            self._serve(scoring=self.config.in_evaluation)

    def _serve(self, scoring: bool) -> None:
        self._scoring = scoring
        self._call_envs("serve", Purpose(not scoring, scoring, self.config.gamma))

    def _call_envs(self, name: str, *args: Any) -> tuple[Any, ...]:
        """Empty for a natively vectorised env, which has no wrapped envs inside."""
        assert self.env is not None
        call = getattr(self.env.unwrapped, "call", None)
        return call(name, *args) if call else ()

    def sample(self, **kwargs: Any) -> Any:
        # This is how Algorithm.evaluate() borrows the training runner, where evaluation has none of its own.
        borrowed = self._restarts and kwargs.get("num_episodes") is not None and not self._scoring
        if borrowed:
            self._serve(scoring=True)
        try:
            return super().sample(**kwargs)
        finally:
            if borrowed:
                self._serve(scoring=False)

    def seed_for_reset(self, seed: int | None) -> int | None:
        # With batch_mode="complete_episodes" RLlib gives the seed to every reset, and a seeded reset never restarts.
        if self._restarts and self._was_reset and not self._scoring and False not in self._call_envs("enabled"):
            seed = None
        self._was_reset = True
        return seed

    def get_metrics(self) -> Any:
        if self._restarts:
            self._drop_restarted_episodes()
        if self._masks_rewards:
            self.score_with(map(_unmasked_return, self.episodes_to_score()))
        return super().get_metrics()

    def _drop_restarted_episodes(self) -> None:
        episodes, window = self.episodes_to_score(), self.config.metrics_num_episodes_for_smoothing
        restarted = [bool(episode.get_infos(-1)["restarted"]) for episode in episodes]
        for flag in restarted:
            self.metrics.log_value(("restart", "episode_share"), float(flag), window=window)
        self.leave_unscored(compress(episodes, restarted))

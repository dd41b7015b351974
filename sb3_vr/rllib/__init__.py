"""SVRDQN, STILE and visited-state restarts for RLlib's current API stack."""

try:
    import ray.rllib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"sb3_vr.rllib needs RLlib, which the `ray` extra installs: pip install 'sb3_vr[ray]' ({error}). RLlib pins an "
        "older gymnasium, so an environment of its own is best.",
        name=error.name,
    ) from error

from sb3_vr.rllib.env_runner import TrueScoreEnvRunner
from sb3_vr.rllib.episodes import KeepRawObservations as KeepRawObservations  # checkpoints name it
from sb3_vr.rllib.stile import STILE, STILEConfig
from sb3_vr.rllib.stile_learner import MatchAdvantageScales as MatchAdvantageScales  # checkpoints name it
from sb3_vr.rllib.stile_learner import STILELearner
from sb3_vr.rllib.svr_dqn import SVRDQN, SVRDQNConfig
from sb3_vr.rllib.svr_dqn_learner import SVRDQNLearner

__all__ = ["STILE", "SVRDQN", "STILEConfig", "STILELearner", "SVRDQNConfig", "SVRDQNLearner", "TrueScoreEnvRunner"]

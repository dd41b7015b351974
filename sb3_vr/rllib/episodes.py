"""Between RLlib's episodes and the trajectories that self-imitation reads."""

import copy
from typing import Any

import numpy as np
import tree
from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils.spaces import space_utils

from sb3_vr.common import features
from sb3_vr.common.names import public
from sb3_vr.common.trajectory import Trajectory

RAW_OBSERVATION = "raw_observation"
IMITATION_ADVANTAGES = "imitation_advantages"
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@public("sb3_vr.rllib")
class KeepRawObservations(ConnectorV2):
    """Notes each observation in its info, before a connector such as MeanStdFilter overwrites it.

    A filter's statistics drift, so filtered states of different ages could not be compared or stitched.
    """

    def __call__(self, *, batch: Any, episodes: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        for episode in episodes:
            raw = tree.map_structure(np.array, episode.get_observations(-1))
            episode.get_infos(-1).setdefault(RAW_OBSERVATION, raw)
        return batch


def _leaves(name: str, space: spaces.Space) -> list[spaces.Space]:
    leaves = tree.flatten(space_utils.get_base_struct_from_space(space))
    if not all(isinstance(leaf, _ARRAY_SPACES) for leaf in leaves):
        raise ValueError(
            f"STILE cannot read the {name} space {space}: wrap the env so that it has only Box, Discrete, "
            "MultiDiscrete and MultiBinary parts."
        )
    return leaves


def _batched(values: Any) -> Any:
    return space_utils.batch(values) if isinstance(values, list) else values


def _encode_actions(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    unbounded = isinstance(space, spaces.Box) and not space.is_bounded()
    return (features.encode_states if unbounded else features.encode_actions)(space, actions)


class EpisodeReader:
    """Reads observations as the env gave them, and actions as it received them."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, config: Any) -> None:
        self._state_parts, self._action_parts = (
            _leaves("observation", observation_space),
            _leaves("action", action_space),
        )
        self._action_struct = space_utils.get_base_struct_from_space(action_space)
        self._config = config
        self.sizes = (
            sum(map(features.encoded_size, self._state_parts)),
            sum(map(features.encoded_size, self._action_parts)),
        )

    def trajectory(self, episode: Any) -> Trajectory:
        infos = episode.get_infos()
        kept = RAW_OBSERVATION in infos[-1]
        observations = _batched([info[RAW_OBSERVATION] for info in infos] if kept else episode.get_observations())
        actions = _batched(episode.get_actions())
        if self._config.normalize_actions:
            actions = space_utils.unsquash_action(actions, self._action_struct)
        elif self._config.clip_actions:
            actions = space_utils.clip_action(actions, self._action_struct)
        return Trajectory(
            np.hstack(list(map(features.encode_states, self._state_parts, tree.flatten(observations), strict=True))),
            np.hstack(list(map(_encode_actions, self._action_parts, tree.flatten(actions), strict=True))),
            np.array(episode.get_rewards(), np.float32),
            first=episode.t_started == 0,
            terminated=bool(episode.is_terminated),
            truncated=bool(episode.is_truncated and not episode.is_terminated),
            restarted=bool(infos[-1].get("restarted", False)),
        )


def with_feedback(episode: Any, advantages: np.ndarray, rewards: np.ndarray | None) -> Any:
    """``episode`` with its imitation advantages, and with stand-in rewards if given.

    It is a shallow copy, since a local env runner has yet to sum the true rewards of the original. RLlib shards, pads
    and shuffles the new column with the others.
    """
    lookback = episode.rewards.lookback

    def column(past: Any, values: np.ndarray) -> InfiniteLookbackBuffer:
        data = np.concatenate([past, values], dtype=np.float32)
        return InfiniteLookbackBuffer(data if episode.is_numpy else list(data), lookback)

    result = copy.copy(episode)
    result.extra_model_outputs = episode.extra_model_outputs | {
        IMITATION_ADVANTAGES: column(np.zeros(lookback), advantages)
    }
    if rewards is not None:
        result.rewards = column(episode.rewards.data[:lookback], rewards)
    return result

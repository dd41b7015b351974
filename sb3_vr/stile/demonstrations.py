"""Episodes that the user hands in, and how hard they are still to be imitated."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import maybe_transpose

from sb3_vr.common.features import map_fields
from sb3_vr.stile import thresholds

_FIELDS = ("observations", "actions", "rewards")


def _fields(episode: Any) -> Sequence[Any]:
    if isinstance(episode, Mapping) and all(name in episode for name in _FIELDS):
        return [episode[name] for name in _FIELDS]
    if all(hasattr(episode, name) for name in _FIELDS):
        return [getattr(episode, name) for name in _FIELDS]
    if isinstance(episode, tuple | list) and len(episode) == 3:
        return episode
    raise ValueError("give (observations, actions, rewards), or a dict or object with those names")


def _rows(name: str, values: Any, space: spaces.Space, counts: Sequence[int]) -> Any:
    """The first ``counts[0]`` rows, in the space's shape and type."""
    if isinstance(space, spaces.Dict):
        if not isinstance(values, Mapping):
            values = {key: [row[key] for row in values] for key in space}
        return {key: _rows(f"{name}[{key!r}]", values[key], part, counts) for key, part in space.items()}
    array = np.asarray(values)
    array = maybe_transpose(array, space) if array.ndim == 4 else array
    shape = space.shape or ()
    if (
        array.ndim == 0
        or len(array) not in counts
        or (array.shape[1:] != shape and {array[0].size, np.prod(shape)} != {1})
    ):
        raise ValueError(f"{name} have shape {array.shape}, and {counts[0]} rewards need {(counts[0], *shape)}")
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} hold values that are not finite numbers")
    array = array[: counts[0]].reshape(-1, *shape)
    if not isinstance(space, spaces.Box) and not all(
        row.astype(space.dtype) in space and not (row % 1).any() for row in np.unique(array, axis=0)
    ):
        raise ValueError(f"{name} hold values outside {space}")
    return array.astype(space.dtype)


class Demonstrations:
    def __init__(self) -> None:
        self.episodes: list[dict[str, Any]] = []
        self.first_score: float | None = None  # the agent's, when imitation began

    def add(self, episodes: Iterable[Any], observation_space: spaces.Space, action_space: spaces.Space) -> None:
        """All of them, or none if one is faulty."""
        if isinstance(episodes, Mapping | str):
            raise ValueError("add_demonstrations takes a list of episodes, or a dataset from minari.load_dataset().")
        read = []
        for number, episode in enumerate(episodes):
            try:
                observations, actions, rewards = _fields(episode)
                rewards = np.asarray(rewards, float).ravel()
                if not (len(rewards) and np.isfinite(rewards).all()):
                    raise ValueError("its rewards must be one or more finite numbers")
                observations = _rows(
                    "its observations", observations, observation_space, (len(rewards), len(rewards) + 1)
                )
                actions = _rows("its actions", actions, action_space, (len(rewards),))
            except (KeyError, TypeError, ValueError) as error:
                reason = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"Demonstration {number} cannot be used: {reason}. None was added.") from error
            read.append({"observations": observations, "actions": actions, "total": float(rewards.sum())})
        if not read:
            raise ValueError("There are no demonstrations in this list: give at least one episode.")
        self.episodes, self.first_score = self.episodes + read, None

    def still_ahead(self, scores: Sequence[float]) -> tuple[list[Steps], float]:
        """Those that beat the agent's recent ``scores``, and the share of their first lead that is left.

        At full strength to the last, they would hold the agent just below themselves.
        """
        if not (self.episodes and scores):
            return list(map(Steps, self.episodes)), 1.0
        score = float(np.mean(scores[-thresholds.EPISODES_AGAINST_DEMONSTRATIONS :]))
        self.first_score = score if self.first_score is None else min(self.first_score, score)
        goal = float(np.mean([each["total"] for each in self.episodes]))
        if score >= goal:
            return [], 0.0
        return [Steps(each) for each in self.episodes if each["total"] > score], (goal - score) / (
            goal - self.first_score
        )


class Steps(Sequence):
    """An episode as pairs of an observation and an action."""

    def __init__(self, episode: dict[str, Any]) -> None:
        self._episode = episode

    def __len__(self) -> int:
        return len(self._episode["actions"])

    def __getitem__(self, step: Any) -> Any:
        return map_fields(lambda rows: rows[step], self._episode["observations"]), self._episode["actions"][step]

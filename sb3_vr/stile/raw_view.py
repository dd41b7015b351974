"""Between observations as the policy gets them, and as they were before VecNormalize, whose statistics drift."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize


class RawView:
    def __init__(self, space: spaces.Space, normalizer: VecNormalize | None) -> None:
        self._normalizer = normalizer if normalizer is not None and normalizer.norm_obs else None
        # A frame stack or a transposition outside the normalizer makes its raw observations the wrong shape.
        self._raw_fits = normalizer is not None and normalizer.observation_space == space

    def _each(self, change: Callable[..., np.ndarray], observations: Any) -> Any:
        normalizer = self._normalizer
        if normalizer is None:
            return observations

        def apply(values: np.ndarray, statistics: Any) -> np.ndarray:
            if statistics is None or np.any(np.mod(values.shape[1:], statistics.mean.shape)):
                return values
            repeats = np.floor_divide(values.shape[1:], statistics.mean.shape)
            std = np.sqrt(statistics.var + normalizer.epsilon)
            return change(values, np.tile(statistics.mean, repeats), np.tile(std, repeats), normalizer.clip_obs)

        if isinstance(normalizer.obs_rms, dict):
            return {key: apply(values, normalizer.obs_rms.get(key)) for key, values in observations.items()}
        return apply(observations, normalizer.obs_rms)

    def raw(self, observations: Any) -> Any:
        return self._each(lambda values, mean, std, _: values * std + mean, observations)

    def latest(self, observations: Any) -> Any:
        """``raw`` for those that the env has just returned, where clipping need not lose anything."""
        return self._normalizer.old_obs if self._normalizer and self._raw_fits else self.raw(observations)

    def for_policy(self, raw: Any) -> Any:
        return self._each(
            lambda values, mean, std, limit: ((values - mean) / std).clip(-limit, limit).astype(np.float32), raw
        )

"""A user's function from an observation to an action, in the shape of an algorithm, so that it is scored as one."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BaseModel

from sb3_vr.common.features import map_fields

ALGO = "fixed_policy"
# It takes no env step, and only counts up to its budget, in this many strides.
_STRIDES = 1000


class FixedPolicy(BaseAlgorithm):
    """:param policy: the function"""

    def __init__(self, policy: Callable[[Any], Any], env: Any, **kwargs: Any) -> None:
        super().__init__(policy, env, learning_rate=0.0, support_multi_env=True, **kwargs)  # type: ignore[arg-type]
        self._rule = policy
        self._setup_model()

    def _setup_model(self) -> None:
        self.policy = BaseModel(self.observation_space, self.action_space)  # type: ignore[assignment]

    def predict(self, observation: Any, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        count = len(next(iter(observation.values())) if isinstance(observation, dict) else observation)
        actions = [self._rule(map_fields(itemgetter(env), observation)) for env in range(count)]
        try:
            return np.array(actions, self.action_space.dtype).reshape(count, *self.action_space.shape or ()), None
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The policy returned {actions[0]!r}, which is no action of {self.action_space}."
            ) from error

    def learn(self, total_timesteps: int, callback: Any = None, *_: Any, **__: Any) -> FixedPolicy:
        callback = self._setup_learn(total_timesteps, callback)[1]
        callback.on_training_start(locals(), globals())
        for stride in range(1, _STRIDES + 1):
            self.num_timesteps = total_timesteps * stride // _STRIDES
            callback.on_step()
        return self

    def save(self, *_: Any, **__: Any) -> None:
        """It has learned nothing to save."""

    def dump_logs(self) -> None:
        """Nor has it anything to log."""

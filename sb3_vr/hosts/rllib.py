"""RLlib's private members, behind names of our own."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner


class OpenDQNLearner(DQNTorchLearner):
    """RLlib's public gradient hooks do not receive the batch, so ``update_on`` stands for the whole update."""

    def update_on(self, batch: Any, **kwargs: Any) -> Any:
        return super()._uncompiled_update(batch, **kwargs)

    def _uncompiled_update(self, batch: Any, **kwargs: Any) -> Any:
        return self.update_on(batch, **kwargs)

    @property
    def place_in_group(self) -> int:
        return self._learner_index

    def batch_from(self, episodes: list[Any]) -> Any:
        return self._make_batch_if_necessary(TrainingData(episodes=episodes))

    def set_gradients(self, gradients: dict[Any, Any]) -> None:
        for reference, gradient in gradients.items():
            self._params[reference].grad = gradient


class OpenEnvRunner(SingleAgentEnvRunner):
    """Lets a subclass choose each reset's seed, and which episodes are scored at what return."""

    _done_episodes_for_metrics: list[Any]
    _returns: deque[float] | None = None

    def seed_for_reset(self, seed: int | None) -> int | None:
        return seed

    def _try_env_reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, Any]:
        return super()._try_env_reset(seed=self.seed_for_reset(seed), options=options)

    def episodes_to_score(self) -> list[Any]:
        """The last chunks of those that have ended since ``get_metrics`` last ran."""
        return list(self._done_episodes_for_metrics)

    def leave_unscored(self, episodes: Iterable[Any]) -> None:
        names = {episode.id_ for episode in episodes}
        self._done_episodes_for_metrics = [each for each in self._done_episodes_for_metrics if each.id_ not in names]
        for name in names:
            self._ongoing_episodes_for_metrics.pop(name, None)

    def score_with(self, returns: Iterable[float]) -> None:
        """One for each of ``episodes_to_score``, in place of the sum of its rewards."""
        self._returns = deque(returns)

    def _log_episode_metrics(self, length: int, ret: float, sec: float) -> None:
        super()._log_episode_metrics(length, self._returns.popleft() if self._returns else ret, sec)


def append_connector(learner: Any, connector: Any) -> None:
    """After the advantages are estimated. RLlib's public option runs before that."""
    learner._learner_connector.append(connector)


def smallest_priority(buffer: Any) -> float:
    return buffer._min_segment.min()


def has_user_connector(config: Any) -> bool:
    """Between the env and the module."""
    return config._env_to_module_connector is not None


def has_scaler_or_scheduler(config: Any) -> bool:
    return bool(config._torch_grad_scaler_class or config._torch_lr_scheduler_classes)


def is_asked_for(algorithm: Any, component: str, components: Any, not_components: Any) -> bool:
    """Whether a call of ``get_state`` wants ``component``."""
    return algorithm._check_component(component, components, not_components)

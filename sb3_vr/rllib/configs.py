"""What both algorithms need of RLlib: settings on its configs, and calls to its learners."""

import difflib
from collections.abc import Callable, Collection
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils.from_config import NotProvided

from sb3_vr.common import checks
from sb3_vr.common.signatures import arguments_of


def take_settings(config: AlgorithmConfig, given: dict[str, Any], own: Collection[str]) -> dict[str, Any]:
    """Set those arguments of ``training()`` that are in ``own``, and return RLlib's.

    Values are checked when the algorithm is built, since until then they may be Tune's search spaces.
    """
    inherited = arguments_of(type(config), "training")
    checks.known_settings(f"{type(config).__name__}.training()", given, {*own, *inherited})
    for name in own:
        if given.get(name, NotProvided) is not NotProvided:
            setattr(config, name, given[name])
    return {name: value for name, value in given.items() if name not in own}


def check_host(config: AlgorithmConfig, learner: type, own: Collection[str], stock: AlgorithmConfig) -> None:
    """Refuse what would leave the method switched off."""
    name = type(config).__name__
    if not (config.enable_rl_module_and_learner and config.enable_env_runner_and_connector_v2):
        raise ValueError(f"{name} runs on RLlib's current API stack only: remove the call of api_stack().")
    if config.is_multi_agent:
        raise ValueError(f"{name} trains a single agent: remove the call of multi_agent(), or use RLlib's own config.")
    if not issubclass(config.learner_class, learner):
        raise ValueError(
            f"learner_class={config.learner_class.__name__} would switch the method off: derive it from "
            f"sb3_vr.rllib.{learner.__name__}."
        )
    # A dict, as from Tune or YAML, may set any attribute. Users' own are fine; a near miss of ours is a slip.
    extra = set(vars(config)) - set(vars(stock))
    checks.known_settings(name, [key for key in extra if difflib.get_close_matches(key, own, cutoff=0.8)], own)


def on_learners(learner_group: Any, call: Callable[[Any], Any]) -> list[Any]:
    """Call every learner, and raise their errors, which RLlib would return as values."""
    results = list(learner_group.foreach_learner(call))
    for result in results:
        if not result.ok:
            raise result.get()
    return [result.get() for result in results]

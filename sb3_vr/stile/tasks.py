"""Whether a model's env is still the one that it has learned to imitate on."""

from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv


def simulators(env: Any) -> list[int]:
    """What stays the same when an env is wrapped anew."""
    inner = env.unwrapped
    return [id(each.unwrapped) for each in inner.envs] if isinstance(inner, DummyVecEnv) else [id(inner)]


def task_name(env: Any) -> str | None:
    """The env's id or class, to compare with that of a saved model. None where the env is in another process."""
    if env is None or not isinstance(env.unwrapped, DummyVecEnv):
        return None
    simulator = env.unwrapped.envs[0].unwrapped
    return simulator.spec.id if simulator.spec else type(simulator).__name__

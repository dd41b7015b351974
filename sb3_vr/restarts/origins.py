"""The random numbers behind a reset. Drawing them again brings back its goal, terrain and masses, wherever kept."""

import random
from typing import Any

import numpy as np

Origin = dict[str, Any]  # the state of the env's generator, and under "globals" those of NumPy's and Python's


def global_states() -> tuple[Any, Any]:
    name, words, *rest = np.random.get_state()  # type: ignore[misc]
    return (name, words.tobytes(), *rest), random.getstate()  # type: ignore[attr-defined]


def origin_now(env: Any, with_globals: bool, seed: int | None = None) -> Origin | None:
    generator = env.np_random if seed is None else np.random.default_rng(seed)
    if not isinstance(generator, np.random.Generator):
        return None
    return dict(generator.bit_generator.state) | ({"globals": global_states()} if with_globals else {})


def go_to(env: Any, origin: Origin) -> None:
    env.np_random.bit_generator.state = origin
    if "globals" in origin:
        (name, words, *rest), python = origin["globals"]
        np.random.set_state((name, np.frombuffer(words, np.uint32), *rest))  # type: ignore[arg-type]
        random.setstate(python)

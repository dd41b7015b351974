"""Saying in what two observations, or two states of an env, differ."""

from typing import Any

import numpy as np


def leaves(value: Any, name: str) -> dict[str, Any]:
    """Each number or text in nested containers, by a name such as ``observation['goal'][1]``."""
    if isinstance(value, np.ndarray):
        return {f"{name}{list(place) or ''}": value[place].item() for place in np.ndindex(value.shape)}
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for at, part in parts for key, leaf in leaves(part, f"{name}[{at!r}]").items()}
    return {name: value.item() if isinstance(value, np.generic) else value}


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, float) and isinstance(second, float | int):
        return bool(np.isclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True))
    return bool(first == second)


def differences(recorded: Any, now: Any, name: str) -> dict[str, str]:
    """A phrase for each part that differs by more than rounding."""
    if isinstance(recorded, np.ndarray) and np.array_equal(recorded, now):
        return {}
    old, new = leaves(recorded, name), leaves(now, name)
    return {key: f"{key} was {old[key]!r} and is {new.get(key)!r}" for key in old if not _close(old[key], new.get(key))}


def listed(phrases: dict[str, str]) -> str:
    shown = list(phrases.values())[:4]
    return "; ".join(shown) + (f"; and {len(phrases) - len(shown)} more" if len(phrases) > len(shown) else "")

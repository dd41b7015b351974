"""Turn settings, as users type them, into plain Python values, or say what is wrong with them."""

import difflib
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np


def read_number(value: Any) -> Any:
    """Text that spells a finite number, as that number; all else as it is. YAML leaves ``1e-3`` as text."""
    with suppress(ValueError):
        if isinstance(value, str) and math.isfinite(float(value)):
            return float(value)
    return value


def _as_float(value: Any) -> float:
    """NaN where the value is no number."""
    value = read_number(value)
    try:
        return math.nan if isinstance(value, bool | np.bool_ | str) else float(value)
    except TypeError, ValueError:
        return math.nan


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """A finite number in [low, high], or in (low, high] with ``above``."""
    result = _as_float(value)
    if not (math.isfinite(result) and low <= result <= high) or (above and result == low):
        lower = f"above {low:g}" if above else f"of at least {low:g}"
        upper = f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name}={value!r} is not valid: give a number {lower}{upper}.")
    return result


def integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """A whole number in [low, high]; ``1e5`` is one."""
    result = _as_float(value)
    if not (result.is_integer() and low <= result <= high):
        bounds = f"from {low:,} to {int(high):,}" if high < math.inf else f"of at least {low:,}"
        raise ValueError(f"{name}={value!r} is not valid: give a whole number {bounds}.")
    return int(result)


def flag(name: str, value: Any) -> bool:
    """True or False. Text is refused, because ``"false"`` would count as true."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name}={value!r} is not valid: give True or False, without quotes.")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of a few words."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name}={value!r} is not valid: choose from {', '.join(map(repr, options))}.")
    return value


def known_settings(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a setting that ``owner`` does not have, and name the nearest one that it has."""
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Its settings are: {', '.join(sorted(known))}."
            raise TypeError(f"{owner} has no setting {name!r}. {hint}")


@dataclass(frozen=True)
class Settings:
    """A method's settings, which each host keeps as attributes of its model or config."""

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def of(cls, owner: Any) -> Self:
        """Read from ``owner``'s attributes, and checked."""
        return cls(**{name: getattr(owner, name) for name in cls.names()})

"""Reading which arguments a class takes."""

import inspect
from typing import Any


def arguments_of(cls: type, method: str = "__init__") -> dict[str, Any]:
    """The method's arguments and their defaults, with those that ``**kwargs`` hands on to a parent's."""
    found: dict[str, Any] = {}
    for parent in cls.__mro__:
        if method in vars(parent):
            parameters = inspect.signature(getattr(parent, method)).parameters.values()
            found = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
            if all(p.kind is not p.VAR_KEYWORD for p in parameters):
                break
    found.pop("self", None)
    return found

"""Reading more from a user's buffer than stock training would, without changing it."""

import copy
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from sb3_vr.hosts.watch import alteration

_LARGEST_COPY = 2**24  # bytes: the priorities of two million rows


def draws_any_number(buffer: Any) -> bool:
    """Whether one large draw equals many small ones, and leaves no trace. Only SB3's own buffers are known to."""
    return alteration([buffer]) is None


def bystander(buffer: Any) -> Any:
    """A twin on the same rows. Its counters, last indices and generators are its own."""
    twin = object.__new__(type(buffer))
    for name, value in vars(buffer).items():
        is_generator = isinstance(value, np.random.Generator | np.random.RandomState)
        vars(twin)[name] = type(value)(np.random.PCG64(np.random.randint(2**31))) if is_generator else value
    return twin


class TappedBuffer:
    """Acts as ``buffer``, but for the given methods.

    :param readers: gains the name of each other method that returns something
    """

    def __init__(self, buffer: Any, readers: set[str], **methods: Callable[..., Any]) -> None:
        vars(self).update(methods, __wrapped__=buffer, _readers=readers)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)  # for a train() that asks isinstance

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        return (
            self._method(name, member) if callable(getattr(type(self.__wrapped__), name, None)) else self._data(member)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def _data(self, value: Any) -> Any:
        return value

    def _method(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            if result is not None:
                self._readers.add(name)
            return result

        return call


class SealedBuffer(TappedBuffer):
    """What the frozen copy sees. A method that returned nothing in the live update is a write, and is skipped."""

    def __init__(self, buffer: Any, readers: Collection[str], **methods: Callable[..., Any]) -> None:
        super().__init__(buffer, set(readers), **methods)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def _data(self, value: Any) -> Any:
        if not (isinstance(value, np.ndarray) and value.nbytes > _LARGEST_COPY):
            return copy.deepcopy(value)
        view = value.view()
        view.flags.writeable = False
        return view

    def _method(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        return getattr(bystander(self.__wrapped__), name) if name in self._readers else lambda *_, **__: None

"""Numbers, text, bytes, arrays and plain containers as JSON text, with no pickles."""

import base64
import json
from typing import Any

import numpy as np


def _encode(value: Any) -> Any:
    """Every JSON object in the result has one key, which names the type that it stands for."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        shape = value.shape if isinstance(value, np.ndarray) else None
        return {"array": [value.dtype.str, shape, base64.b64encode(value.tobytes()).decode()]}
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return _encode_list(value)
    if kind in (tuple, set):
        return {kind.__name__: [_encode(item) for item in value]}
    if kind is dict:
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    raise TypeError(
        f"A restart state holds a {kind.__name__}, which cannot be saved without pickling. Have get_restart_state() "
        "return only numbers, text, bytes, arrays, lists, tuples, sets and dicts."
    )


def _encode_list(items: list) -> Any:
    """Arrays that are alike are stacked, and so are dicts, which is several times faster than one at a time."""
    kinds = set(map(type, items)) if len(items) > 1 else set()
    if kinds == {np.ndarray} and items[0].ndim and len({(item.shape, item.dtype) for item in items}) == 1:
        return {"rows": _encode(np.array(items))}
    if kinds == {dict} and items[0] and len(set(map(tuple, items))) == 1:
        return {"columns": _encode({key: [item[key] for item in items] for key in items[0]})}
    return [_encode(item) for item in items]


def _decode_array(parts: list) -> Any:
    dtype, shape, data = parts
    values = np.frombuffer(base64.b64decode(data), dtype)
    return values[0] if shape is None else values.reshape(shape).copy()


_DECODERS: dict[str, Any] = {
    "array": _decode_array,
    "bytes": base64.b64decode,
    "columns": lambda table: [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)],
    "dict": dict,
    "rows": list,
    "set": set,
    "tuple": tuple,
}


def _decode(tagged: dict) -> Any:
    ((kind, content),) = tagged.items()
    return _DECODERS[kind](content)


def to_json(value: Any) -> str:
    return json.dumps(_encode(value), separators=(",", ":"))


def from_json(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_decode)

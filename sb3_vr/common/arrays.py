"""Named arrays, as we store them: in groups by a prefix, and as text inside a model's file."""

import base64
import io
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def ungrouped(groups: dict[str, Arrays]) -> Arrays:
    return {f"{group}.{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def grouped(arrays: Arrays, group: str) -> Arrays:
    return {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{group}.")}


def to_text(arrays: dict[str, Any]) -> str:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return base64.b64encode(file.getvalue()).decode()


def from_text(text: str) -> Arrays:
    return dict(np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False))

"""STILE's imitation side inside an SB3 file: an npz archive, as text, in the attribute ``imitation_state``.

Stock PPO refuses a file with networks that it does not have, and carries an unknown attribute along.
"""

import base64
import io
import json
import zipfile
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import open_path

ATTRIBUTE = "imitation_state"


def to_text(arrays: dict[str, Any]) -> str:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return base64.b64encode(file.getvalue()).decode()


def from_text(text: str) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False))


def read(path: Any) -> dict[str, np.ndarray]:
    """The arrays in a saved model, or none if it is PPO's. It unpickles nothing, as ``set_parameters`` does not."""
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            text = json.loads(archive.read("data")).get(ATTRIBUTE)
    finally:
        if file is not path:
            file.close()
    return from_text(text) if text else {}

"""STILE's imitation side inside an SB3 file: an npz archive, as text, in the attribute ``imitation_state``.
Its paths and demonstrations are compressed JSON, in ``guidance_state``.

Stock PPO refuses a file with networks that it does not have, and carries an unknown attribute along.
"""

import base64
import json
import zipfile
import zlib
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import open_path

from sb3_vr.common.arrays import from_text
from sb3_vr.common.plain_json import from_json, to_json

ATTRIBUTE, GUIDANCE_ATTRIBUTE = "imitation_state", "guidance_state"


def values_to_text(values: Any) -> str:
    return base64.b64encode(zlib.compress(to_json(values).encode(), 1)).decode()


def values_from_text(text: str) -> Any:
    return from_json(zlib.decompress(base64.b64decode(text)))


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

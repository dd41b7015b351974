"""SB3 stores a user's function as byte code, which crashes any other release of Python that calls it."""

import base64
import json
import re
import sys
import zipfile
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from stable_baselines3.common.save_util import open_path

_REBUILT = "lr_schedule"  # from ``learning_rate``, before anything calls it


def refuse_foreign_functions(path: Any, replaced: Collection[str]) -> None:
    """:param replaced: the settings that the caller gives anew"""
    with ExitStack() as stack:
        file = open_path(path, "r", suffix="zip")
        if file is not path:
            stack.enter_context(file)
        if not zipfile.is_zipfile(file):  # SB3 says so
            return
        archive = stack.enter_context(zipfile.ZipFile(file))
        if not {"system_info.txt", "data"} <= set(archive.namelist()):
            return
        written = re.search(r"Python: (\d+\.\d+)", archive.read("system_info.txt").decode())
        if written is None or written[1] == f"{sys.version_info.major}.{sys.version_info.minor}":
            return
        settings = json.loads(archive.read("data"))
    names = [
        name
        for name, value in settings.items()
        if name not in (*replaced, _REBUILT)
        and isinstance(value, dict)
        and b"CodeType" in base64.b64decode(value.get(":serialized:", ""))
    ]
    if names:
        example = ", ".join(f"{name!r}: ..." for name in names)
        raise ValueError(
            f"This file was saved under Python {written[1]}, and holds byte code that only that release can run, in "
            f"{' and '.join(names)}. Give that again, as in load(path, custom_objects={{{example}}})."
        )

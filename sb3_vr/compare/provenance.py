"""Record what a run was made with, in a form that is the same on every machine."""

import functools
import hashlib
import inspect
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

import sb3_vr

_PACKAGES = ("stable_baselines3", "sb3_contrib", "rl_zoo3", "gymnasium", "torch", "numpy", "mujoco", "ale_py")
_MAX_DEPTH = 12
BYTECODE = "bytecode of Python "


def _bytecode(code: CodeType) -> list[Any]:
    return [code.co_code, *(_bytecode(each) for each in code.co_consts if inspect.iscode(each))]


def _own_globals(function: FunctionType) -> dict[str, Any]:
    """The constants and helpers that it reads from its own file."""
    home = function.__globals__
    named = {name: home[name] for name in function.__code__.co_names if name in home and home[name] is not function}
    return {
        name: value
        for name, value in named.items()
        if isinstance(value, int | float | str | tuple) or getattr(value, "__globals__", None) is home
    }


def describe(value: Any, depth: int = 0) -> Any:
    """A setting as JSON data. Python configs can hold classes, schedules and callbacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if np.isfinite(value) else str(value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if depth > _MAX_DEPTH:
        return describe(type(value))
    inner = functools.partial(describe, depth=depth + 1)
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=str)
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        # Byte code differs between Python releases, so it stands under the release's name.
        code, captured = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        operations = repr([_bytecode(code), inner(_own_globals(value)), inner(value.__kwdefaults__)])
        return {
            value.__qualname__: inner([code.co_names, code.co_consts, value.__defaults__, captured]),
            BYTECODE + ".".join(platform.python_version_tuple()[:2]): hashlib.sha256(operations.encode()).hexdigest()[
                :16
            ],
        }
    if inspect.iscode(value):
        return inner([value.co_names, value.co_consts])
    if hasattr(value, "__dict__") and not inspect.ismodule(value):
        return {describe(type(value)): inner(vars(value))}
    return re.sub(r" at 0x\w+| from '.*'", "", repr(value))


def versions() -> dict[str, str]:
    """Releases of the libraries, a hash of our training code, and the commit if this is a checkout."""
    root = Path(sb3_vr.__file__).parent
    sources = sorted(path for path in root.rglob("*.py") if root / "compare" not in path.parents)
    code = hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()[:8]
    found = {"python": platform.python_version(), "sb3_vr": f"{sb3_vr.__version__} (code {code})"}
    if (root.parent / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--exclude=*"]
        found["commit"] = subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"
    for package in _PACKAGES:
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


def processor() -> str:
    """The processor's model. The host's name is left out, since results get shared."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or platform.machine()

"""Reading rl-zoo configs, and other YAML, as users write them."""

import importlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from sb3_vr.common import checks

_COUNTS = {
    *("batch_size", "buffer_size", "frame_stack", "gradient_steps", "learning_starts", "n_envs", "n_epochs"),
    *("n_steps", "n_timesteps", "target_update_interval", "train_freq"),
}


class _Loader(yaml.SafeLoader):
    """Reads ``1e-3`` as a number, and refuses a repeated key, which would silently drop the first."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen and key.value != "<<":
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node

    def construct_text(self, node: yaml.ScalarNode) -> Any:
        return node.value if node.style else checks.read_number(node.value)  # quotes keep it text


_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)


def read_yaml(path: Path | str) -> Any:
    with Path(path).open("rb") as file:
        return yaml.load(file, _Loader)


def read_entries(config: str) -> dict[str, Any]:
    """The entries of a YAML file, a Python file or a module."""
    suffix = Path(config).suffix.lower()
    if suffix in (".yml", ".yaml"):
        try:
            entries = read_yaml(config)
        except yaml.YAMLError as error:
            raise ValueError(f"Cannot read {config}: {error}") from error
    elif suffix == ".py":
        names: dict[str, Any] = {}
        exec(Path(config).read_bytes(), names)  # with no module around it, so its classes are saved whole
        entries = names.get("hyperparams")
    elif Path(config).is_file():
        raise ValueError(f"{config} is read by its ending: name it .yml, or .py if it holds Python.")
    else:
        entries = getattr(importlib.import_module(config), "hyperparams", None)
    if not isinstance(entries, dict):
        raise ValueError(
            f"{config} has no entries: it should map env ids to their settings, in Python as a dict 'hyperparams'."
        )
    return entries


def entry_for(entries: dict[str, Any], env_id: str, is_atari: bool) -> str | None:
    """The env's own entry; or another version's (the zoo has Hopper-v4, not v5); or its package's; or a general one."""
    package = str(gym.spec(env_id).entry_point).partition(".")[0]
    name = env_id.rpartition("-v")[0]
    versions = sorted((key for key in map(str, entries) if name and key.rpartition("-v")[0] == name), reverse=True)
    return next(
        (key for key in (env_id, *versions, package, "atari" if is_atari else "default") if key in entries), None
    )


def with_numbers(settings: dict[str, Any]) -> dict[str, Any]:
    """``settings`` with numbers that came as text read as numbers, and whole counts as integers."""
    result = {name: checks.read_number(value) for name, value in settings.items()}
    for name, value in result.items():
        if name in _COUNTS and isinstance(value, float) and value.is_integer():
            result[name] = int(value)
        if name in ("learning_rate", "clip_range") and isinstance(value, str) and not value.startswith("lin_"):
            raise ValueError(f"{name}={value!r} is not valid: give a number such as 1e-3, or a schedule, lin_1e-3.")
    return result

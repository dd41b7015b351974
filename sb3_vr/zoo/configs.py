"""Reading rl-zoo configs as users write them."""

import re
from pathlib import Path
from typing import Any

import yaml

# YAML 1.1 wants a point and a signed exponent, so it reads 1e-3 and 1.5e6 as text.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COUNTS = {
    *("batch_size", "buffer_size", "frame_stack", "gradient_steps", "learning_starts", "n_envs", "n_epochs"),
    *("n_steps", "n_timesteps", "target_update_interval", "train_freq"),
}


def with_numbers(settings: dict[str, Any]) -> dict[str, Any]:
    """``settings`` with numbers that came as text read as numbers, and whole counts as integers."""
    result = dict(settings)
    for name, value in settings.items():
        if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
            result[name] = value = float(value)
        if name in _COUNTS and isinstance(value, float) and value.is_integer():
            result[name] = int(value)
        if name in ("learning_rate", "clip_range") and isinstance(value, str) and not value.startswith("lin_"):
            raise ValueError(f"{name}={value!r} is not valid: give a number such as 1e-3, or a schedule, lin_1e-3.")
    return result


def entry_for(config: str, env_id: str) -> str:
    """``env_id``, or another version of that env where only that has an entry: the zoo has Hopper-v4, not v5."""
    if not config.endswith((".yml", ".yaml")):
        return env_id
    entries = yaml.safe_load(Path(config).read_bytes())
    if not isinstance(entries, dict):
        raise ValueError(f"{config} has no entries: it should map env ids, such as {env_id}, to their settings.")
    if env_id in entries:
        return env_id
    name = env_id.rpartition("-v")[0]
    return max((key for key in map(str, entries) if name and key.rpartition("-v")[0] == name), default=env_id)

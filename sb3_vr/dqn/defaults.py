"""SVRDQN's own defaults. DQN's suit Atari, and learn little in a small task's budget.

Each holds whichever others are given.
"""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule

from sb3_vr.common.features import has_image, is_image
from sb3_vr.dqn.minatar import MinAtarCNN

# Our additions, switched off.
OFF = {"standardize": False, "target_average": 0, "advantage_learning": 0.0, "weight_decay": 0.0}

_VECTORS = {
    "learning_rate": LinearSchedule(2e-3, 1e-4, 1),
    "batch_size": 64,
    "learning_starts": 1000,
    "train_freq": 16,
    "gradient_steps": 8,
    "target_update_interval": 32,
    "n_steps": 3,
    "standardize": True,
    "target_average": 64,
}
_IMAGES = {
    "learning_rate": LinearSchedule(2e-3, 2e-5, 1),
    "batch_size": 64,
    "learning_starts": 5000,
    "train_freq": 8,
    "target_update_interval": 128,
    "exploration_final_eps": 0.01,
    "standardize": True,
    "target_average": 100,
    "advantage_learning": 0.7,
    "weight_decay": 0.25,
}
# NatureCNN is deeper and not normalised, and takes the step size that is usual for it.
_DEEP_NETWORK_RATE = LinearSchedule(2.5e-4, 2e-5, 1)
# It needs sides of this many cells.
_SMALLEST_FOR_NATURE_CNN = 36


def own_defaults(model: Any) -> dict[str, Any]:
    space = model.observation_space
    defaults: dict[str, Any] = dict(_IMAGES if has_image(space) else _VECTORS)
    if has_image(space) and not _is_small_grid(space):
        defaults["learning_rate"] = _DEEP_NETWORK_RATE
    # SB3 counts train_freq in steps of all envs at once. The updates for each transition stay the same.
    period, updates = defaults["train_freq"], defaults.get("gradient_steps", 1)
    defaults["train_freq"] = max(period // model.n_envs, 1)
    defaults["gradient_steps"] = max(round(updates * defaults["train_freq"] * model.n_envs / period), 1)
    if model.replay_buffer_class is not None or model.optimize_memory_usage or isinstance(space, spaces.Dict):
        defaults["n_steps"] = 1  # SB3 has n-step returns for no other kind of buffer
    return defaults


def _is_small_grid(space: Any) -> bool:
    if not is_image(space) or is_image_space(space):  # SB3 moves the channels of pixels first
        return False
    return 3 <= min(space.shape[:2]) < _SMALLEST_FOR_NATURE_CNN and space.shape[2] < _SMALLEST_FOR_NATURE_CNN


def own_policy_kwargs(model: Any) -> dict[str, Any]:
    """The model's, with a convolution for a small grid unless an extractor is given, and that with layer norm."""
    given = dict(model.policy_kwargs)
    is_open = model.policy_class in model.policy_aliases.values() and "features_extractor_class" not in given
    if is_open and _is_small_grid(model.observation_space):
        given = {"features_extractor_class": MinAtarCNN, "net_arch": []} | given
    if given.get("features_extractor_class") is MinAtarCNN:
        given["features_extractor_kwargs"] = {"layer_norm": True} | (given.get("features_extractor_kwargs") or {})
    return given

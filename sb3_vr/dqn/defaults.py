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
OFF = {"standardize": False, "target_average": 0, "advantage_learning": 0.0}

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
    "advantage_learning": 0.0,
}
_IMAGES = {
    "learning_rate": LinearSchedule(5e-4, 5e-5, 1),
    "batch_size": 64,
    "learning_starts": 5000,
    "train_freq": 8,
    "target_update_interval": 128,
    "exploration_final_eps": 0.01,
    "standardize": True,
    "target_average": 100,
    "advantage_learning": 0.9,
}
# NatureCNN needs sides of this many cells.
_SMALLEST_FOR_NATURE_CNN = 36


def own_defaults(model: Any) -> dict[str, Any]:
    space = model.observation_space
    defaults: dict[str, Any] = dict(_IMAGES if has_image(space) else _VECTORS)
    # SB3 counts train_freq in steps of all envs at once. The updates for each transition stay the same.
    period, updates = defaults["train_freq"], defaults.get("gradient_steps", 1)
    defaults["train_freq"] = max(period // model.n_envs, 1)
    defaults["gradient_steps"] = max(round(updates * defaults["train_freq"] * model.n_envs / period), 1)
    if model.replay_buffer_class is not None or model.optimize_memory_usage or isinstance(space, spaces.Dict):
        defaults["n_steps"] = 1  # SB3 has n-step returns for no other kind of buffer
    return defaults


def own_policy_kwargs(model: Any) -> dict[str, Any]:
    """A small grid gets a convolution, unless the network is given."""
    space, named = model.observation_space, {"features_extractor_class", "net_arch"} & set(model.policy_kwargs)
    stock = model.policy_class in model.policy_aliases.values()
    if named or not (stock and is_image(space)) or is_image_space(space):
        return {}
    small = 3 <= min(space.shape[:2]) < _SMALLEST_FOR_NATURE_CNN and space.shape[2] < _SMALLEST_FOR_NATURE_CNN
    return {"features_extractor_class": MinAtarCNN, "net_arch": []} if small else {}

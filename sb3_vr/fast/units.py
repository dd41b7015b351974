"""Let a network learn as it would under VecNormalize, while it takes and gives the env's own units.

A linear layer on standardised inputs equals another one on the raw inputs. The network holds the latter, so it stays
SB3's own, with nothing more to save or export. For each update, its first layers are turned into the former, and its
last layer into one that gives values over the size of a return. A frame is two rows: the inputs' means and deviations.
"""

import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import nn

from sb3_vr.common.arrays import Arrays
from sb3_vr.common.features import has_image
from sb3_vr.common.moments import Moments
from sb3_vr.fast.rows import row_reader
from sb3_vr.hosts import pytorch

# A standardised observation or return stays within this many deviations, as VecNormalize's do.
MOST_DEVIATIONS = 10
_HOSTS = ("stable_baselines3.", "sb3_contrib.")


def checksum(policy: nn.Module) -> int:
    return zlib.crc32(b"".join(param.detach().cpu().float().numpy().tobytes() for param in policy.parameters()))


def is_plain(layer: Any) -> bool:
    if type(layer) is not nn.Linear or layer.bias is None or pytorch.has_hooks(layer) or "forward" in vars(layer):
        return False
    return all(param.requires_grad and not pytorch.has_hooks(param) for param in (layer.weight, layer.bias))


def are_trained(layers: Sequence[Any], optimizer: Any) -> bool:
    """A layer that the user has left out of the optimizer must stay as it is."""
    trained = {id(param) for group in optimizer.param_groups for param in group["params"]}
    return bool(layers) and all(id(param) in trained for layer in layers for param in layer.parameters())


def is_hosts(owner: Any, *methods: str) -> bool:
    """Whether these methods are still those of SB3 or sb3-contrib."""
    return all(str(getattr(getattr(owner, name, None), "__module__", "")).startswith(_HOSTS) for name in methods)


def first_layers(model: Any, networks: Sequence[Any]) -> list[Any]:
    """Those of ``networks``, if the observations reach them from ``model`` as they are; else none."""
    if row_reader(model) is None or not is_hosts(model, "extract_features"):
        return []
    extractors = [part for name, part in model.named_children() if name.endswith("features_extractor")]
    if any(pytorch.has_hooks(each) for extractor in extractors for each in extractor.modules()):
        return []
    layers = [next(iter(network), None) if type(network) is nn.Sequential else None for network in networks]
    return layers if all(map(is_plain, layers)) else []


def frame_of(rows: Moments, least_std: Any = 0.0) -> np.ndarray:
    is_flag = np.isclose(rows.table[2], rows.mean * (1 - rows.mean), atol=0)  # a rare one would be blown up
    return np.where(is_flag, [[0], [1]], [rows.mean, np.maximum(rows.std, least_std)])


def changes_inputs(frame: np.ndarray) -> bool:
    return bool(len(frame) and (frame != [[0], [1]]).any())


@torch.no_grad()
def to_raw(layers: Sequence[Any], frame: np.ndarray) -> None:
    """From layers on standardised inputs to equal ones on raw inputs."""
    for layer in layers:
        mean, std = torch.from_numpy(frame).to(layer.weight)
        layer.weight.div_(std)
        layer.bias.addmv_(layer.weight, mean, alpha=-1)


@torch.no_grad()
def _from_raw(layers: Sequence[Any], frame: np.ndarray) -> None:
    for layer in layers:
        mean, std = torch.from_numpy(frame).to(layer.weight)
        layer.bias.addmv_(layer.weight, mean)
        layer.weight.mul_(std)


@torch.no_grad()
def _scale_outputs(layers: Sequence[Any], factor: float) -> None:
    for layer in layers:
        layer.weight.mul_(factor)
        layer.bias.mul_(factor)


def standardised(space: spaces.Space, observations: Any, frame: np.ndarray) -> Any:
    """Arrays or tensors, with any leading axes."""
    if isinstance(space, spaces.Dict):
        ends = np.cumsum([get_flattened_obs_dim(part) for part in space.values()])[:-1]
        frames = dict(zip(space, np.split(frame, ends, axis=1), strict=True))
        return {key: standardised(space[key], observations[key], frames[key]) for key in observations}
    if not changes_inputs(frame):
        return observations
    pair: Any = frame.reshape(2, *space.shape or (1,)).astype(np.float32)
    mean, std = torch.from_numpy(pair).to(observations.device) if isinstance(observations, torch.Tensor) else pair
    return (observations - mean) / std


class Units:
    """The running statistics, and the frame and scale that a policy's weights are written for.

    As under VecNormalize, the standardised weights stay while the statistics move. A policy that comes trained keeps
    its function when they are first taken.
    """

    def __init__(self, policy: nn.Module) -> None:
        self._first_weights = checksum(policy)
        self._fresh: bool | None = None  # whether the policy has had no training to speak of
        self._rows = Moments(0)
        self._extremes, self.frame = np.empty(0), np.empty(0)
        self.returns = Moments(1)
        self.peak = self.scale = 0.0  # 0 until a reward has been seen
        self._has_warned = False

    def take_freshness(self, policy: nn.Module, keep: bool = False) -> bool:
        """:param keep: let the coming update pass for no training"""
        fresh = checksum(policy) == self._first_weights if self._fresh is None else self._fresh
        self._fresh = fresh and keep
        return fresh

    def cannot_follow_rows(self, model: Any) -> None:
        if not (self._has_warned or has_image(model.observation_space)):
            self._has_warned = True
            logging.getLogger("sb3_vr").warning(
                "%s cannot standardise observations for this policy or buffer. If they are in raw units, use "
                "VecNormalize. standardize=False silences this.",
                type(model).__name__,
            )

    def follow_rows(self, rows: np.ndarray, layers: Sequence[Any], fresh: bool) -> None:
        if not len(self.frame):
            self._rows, self._extremes = Moments(rows.shape[1]), rows[[0, 0]]
        self._rows.update(rows)
        lowest, highest = np.minimum(self._extremes[0], rows.min(0)), np.maximum(self._extremes[1], rows.max(0))
        self._extremes = np.array([lowest, highest])
        frame = frame_of(self._rows, np.abs(self._extremes - self._rows.mean).max(axis=0) / MOST_DEVIATIONS)
        if len(self.frame):
            _from_raw(layers, self.frame)
        if len(self.frame) or fresh:
            to_raw(layers, frame)
        self.frame = frame

    def follow_scale(self, spread: float, peak: float, heads: Sequence[Any], may_move: bool) -> float:
        """Take the returns' deviation and their latest peak. Returns the factor by which the values have moved."""
        before, self.peak = self.scale or float(may_move), max(self.peak, peak)
        self.scale = max(spread, self.peak / MOST_DEVIATIONS)
        factor = self.scale / before if heads and before and self.scale else 1.0
        _scale_outputs(heads, factor)
        return factor

    @contextmanager
    def unfolded(self, layers: Sequence[Any], heads: Sequence[Any]) -> Iterator[float]:
        """These layers in standard units. Yields the size of a value's unit."""
        scale = self.scale if heads and self.scale else 1.0
        _from_raw(layers, self.frame)
        _scale_outputs(heads, 1 / scale)
        try:
            yield scale
        finally:
            to_raw(layers, self.frame)
            _scale_outputs(heads, scale)

    def state(self) -> Arrays:
        tables = {"rows": self._rows.table.copy(), "returns": self.returns.table.copy()}
        return tables | {
            "extremes": self._extremes,
            "frame": self.frame,
            "sizes": np.array([self.peak, self.scale, self._first_weights]),
        }

    def load(self, state: Arrays) -> None:
        self._rows.table, self.returns.table = state["rows"].copy(), state["returns"].copy()
        self._extremes, self.frame = state["extremes"].copy(), state["frame"].copy()
        self.peak, self.scale, self._first_weights = state["sizes"].tolist()

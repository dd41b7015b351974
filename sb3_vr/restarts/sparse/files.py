"""An explorer as plain values, for a model's file. Episodes that are under way, or not yet sorted, are left out."""

from typing import Any

import numpy as np

from sb3_vr.restarts.sparse.cells import Cells
from sb3_vr.restarts.sparse.explorer import Explorer
from sb3_vr.restarts.sparse.rewards import RewardKind
from sb3_vr.restarts.sparse.world import UnshortenedWorld, World
from sb3_vr.restarts.starts_format import visits_as_columns, visits_from_columns

_EXPLORER = (
    "distribution", "restart_share", "gamma", "shortens", "guided", "unsolved", "steps", "cells_found", "worlds_made",
    "first_success", "failure_rate", "has_penalties", "repeats", "surprises", "lengths", "has_final_success",
    "fatal_rate",
)  # fmt: skip
_WORLD = (
    "numbers", "visits", "depths", "roots", "moves", "tries", "gain_sums", "last_targets", "outcomes", "values", "way",
    "best_moves", "following", "reach", "has_success", "unplanned_steps",
)  # fmt: skip


def _as_columns(examples: list[Any]) -> Any:
    """Arrays that are alike are then written as one."""
    places = [place for place, example in enumerate(examples) if example]
    return len(examples), np.array(places, int), *([examples[place][part] for place in places] for part in (0, 1))


def _from_columns(columns: Any) -> list[Any]:
    count, places, observations, actions = columns
    examples = dict(zip(places.tolist(), zip(observations, actions, strict=True), strict=True))
    return [examples.get(place) for place in range(count)]


def _world_values(world: World, with_states: bool) -> dict[str, Any]:
    starts = {cell: start for cell, start in enumerate(world.starts) if start and with_states}
    names = (*_WORLD, "histories", "paths") if isinstance(world, UnshortenedWorld) else _WORLD
    return {
        "plain": {name: getattr(world, name) for name in names},
        "examples": _as_columns(world.examples),
        "start_cells": list(starts),
        "starts": visits_as_columns(list(starts.values())),
    }


def _world(values: dict[str, Any]) -> World:
    world = UnshortenedWorld() if "paths" in values["plain"] else World()
    vars(world).update(values["plain"], examples=_from_columns(values["examples"]))
    starts = dict(zip(values["start_cells"], visits_from_columns(values["starts"]), strict=True))
    world.starts = [starts.get(cell) for cell in range(len(world.visits))]
    return world


def to_values(explorer: Explorer, with_states: bool = True) -> dict[str, Any]:
    return {
        "plain": {name: getattr(explorer, name) for name in _EXPLORER},
        "rewards": explorer.rewards and list(explorer.rewards),
        "cells": explorer.cells and list(explorer.cells),
        "worlds": {name: _world_values(world, with_states) for name, world in explorer.worlds.items()},
        "lessons": {name: _as_columns(lessons) for name, lessons in explorer.lessons.items()},
    }


def from_values(values: dict[str, Any]) -> Explorer:
    explorer = Explorer("auto", None, 0.0)
    vars(explorer).update(values["plain"])
    explorer.rewards = values["rewards"] and RewardKind(*values["rewards"])
    explorer.cells = values["cells"] and Cells(*values["cells"])
    explorer.worlds = {name: _world(world) for name, world in values["worlds"].items()}
    explorer.lessons = {name: _from_columns(lessons) for name, lessons in values["lessons"].items()}
    if explorer.sparse:
        explorer.kept = None
    return explorer

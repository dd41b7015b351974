"""Start distributions as versioned JSON text, with no pickles."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_vr.common.plain_json import from_json, to_json
from sb3_vr.restarts.mixture import Mixture
from sb3_vr.restarts.starts import Starts
from sb3_vr.restarts.visitation import Visit

VERSION = 1


def visits_as_columns(visits: Sequence[Visit]) -> dict[str, Any]:
    # Visits of one episode share one origin, which is written once.
    origins = {id(visit.origin): visit.origin for visit in visits}
    numbers = {key: number for number, key in enumerate(origins)}
    return {
        "features": np.array([visit.features for visit in visits]),
        "states": [visit.state for visit in visits],
        "origins": list(origins.values()),
        "origin_numbers": np.array([numbers[id(visit.origin)] for visit in visits]),
    }


def visits_from_columns(content: dict[str, Any]) -> list[Visit]:
    rows = zip(content["features"], content["states"], content["origin_numbers"].tolist(), strict=True)
    return [Visit(features, state, content["origins"][number], number) for features, state, number in rows]


def dump_starts(starts: Starts, task: str) -> str:
    """The text that ``load_starts`` reads. ``task`` names the environment that the states belong to."""
    head = {"version": VERSION, "task": task, "mixture": starts.mixture and list(starts.mixture)}
    return to_json(head | {"weights": starts.weights} | visits_as_columns(starts.visits))


def load_starts(text: str, task: str) -> Starts:
    """Read saved starts, or raise a ValueError that says why they do not serve ``task``."""
    try:
        content = from_json(text)
        if content["version"] > VERSION:
            raise ValueError(f"they have format {content['version']} and this release reads {VERSION}: upgrade sb3_vr")
        if content["task"] != task:
            raise ValueError(f"they belong to {content['task']}, not to {task}")
        mixture = content["mixture"] and Mixture(*content["mixture"])
        return Starts(visits_from_columns(content), content["weights"], mixture)
    except (LookupError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"they are damaged ({error!r})") from error

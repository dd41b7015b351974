"""A study's folder: its plan, one JSON file for each run, and the models. Every path in it is relative."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from sb3_vr.common.names import STORED_NAMES
from sb3_vr.compare.provenance import BYTECODE
from sb3_vr.compare.study import StudyError

FORMAT = 1  # of results, failures and summaries
PLAN_FORMAT = 2
REPORT_FILES = ("report.html", "scores.csv", "curves.csv", "summary.json", "runs.jsonl", "plots")
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9]([\w.+-]{0,58}\w)?", re.I | re.A)


def slug(name: str) -> str:
    """One safe path component: the name itself if it is plain, or else its plain letters and a hash."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    letters = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "name"
    return f"{letters}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def write_whole(path: Path, data: bytes) -> None:
    """After any crash, ``path`` holds either its old content or all of ``data``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass
class Cell:
    """One arm on one env.

    :param task: how it is scored; all arms on an env share this
    :param settings: how it trains
    :param defaults: what the built model and our wrappers took, for all that ``settings`` leaves open
    :param declared: the defaults in the algorithm's signature, which are all that a plan of format 1 recorded
    """

    env: str
    arm: str
    task: dict[str, Any]
    settings: dict[str, Any]
    defaults: dict[str, Any]
    seeds: list[int]
    declared: dict[str, Any] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        content = json.dumps([self.env, self.task, self.settings], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]


@dataclass
class Plan:
    cells: list[Cell]
    baseline: str
    final_share: float = 0.0


@dataclass
class Runs:
    """What the folder holds for a cell, by seed: results, and the errors of failed runs."""

    finished: dict[int, dict[str, Any]] = field(default_factory=dict)
    failed: dict[int, str] = field(default_factory=dict)


class StudyFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._plan_file = self.path / "study.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only command that trains here. The system drops the lock when the process dies."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise StudyError(f"Another command is training in {self.path}. Let it end, or use another -o.") from None
        with lock:
            yield

    def read_plan(self) -> Plan | None:
        """The stored plan, or None if no study has begun here."""
        if not self._plan_file.exists():
            return None
        try:
            stored = self._read(self._plan_file, PLAN_FORMAT)
            cells = [Cell(**cell) for cell in stored["cells"]]
            return Plan(
                list(map(_from_format_1, cells)) if stored["format"] == 1 else cells,
                stored["baseline"],
                stored["final_share"],
            )
        except (KeyError, TypeError, ValueError) as error:
            raise StudyError(f"{self._plan_file} is damaged ({error}). Restore it, or use another folder.") from error

    def write_plan(self, plan: Plan) -> None:
        write_whole(self._plan_file, json.dumps({"format": PLAN_FORMAT, **asdict(plan)}, indent=1).encode())

    def extend(self, cells: list[Cell]) -> list[Cell]:
        """The stored cells that have results, joined with ``cells``. Raises where results would be mixed."""
        stored = self.read_plan()
        if stored is None:
            for name in ("results", "models", "failures", *REPORT_FILES):
                if (self.path / name).exists():
                    raise StudyError(f"{self.path} holds {name} but no study.json. Use a new folder.")
        joined = {(cell.env, cell.arm): cell for cell in cells}
        for old in stored.cells if stored else []:
            runs = self.read_runs(old)
            if not runs.finished:
                continue
            for new in cells:
                if new.env == old.env:
                    self._refuse_changes(old, new)
            wanted = joined.get((old.env, old.arm), old).seeds
            old.seeds = sorted({*wanted, *runs.finished, *runs.failed})
            joined[old.env, old.arm] = old
        return list(joined.values())

    def _refuse_changes(self, old: Cell, new: Cell) -> None:
        old = replace(old, task=_renamed(old.task), settings=_renamed(old.settings), declared=_renamed(old.declared))
        changes = list(_differences(old.task, new.task))
        fix = "Use a new folder."
        if not changes and new.arm.casefold() == old.arm.casefold():
            # A release that only adds an argument changes nothing.
            before, now = (
                old.declared | old.defaults,
                new.declared | {k: new.defaults[k] for k in old.defaults if k in new.defaults},
            )
            same_arguments = {key: now.get(key, value) for key, value in before.items()}
            changes = list(
                _differences(
                    {"name": old.arm, **old.settings, "default": before},
                    {"name": new.arm, **new.settings, "default": same_arguments},
                )
            )
            fix = "Use a new folder, or give the changed arm a new name."
        if changes:
            raise StudyError(
                f"{self.path} holds results of {old.arm!r} on {old.env} with other settings: "
                f"{'; '.join(changes)}. {fix}"
            )

    def read_runs(self, cell: Cell) -> Runs:
        runs, fingerprint = Runs(), cell.fingerprint
        for seed in cell.seeds:
            result_file, failure_file = self.result_file(cell, seed), self.failure_file(cell, seed)
            try:
                if result_file.exists():
                    result = self._read(result_file)
                    if (result["fingerprint"], result["seed"]) != (fingerprint, seed):
                        raise StudyError(f"{result_file} comes from other settings or another seed. Move it away.")
                    runs.finished[seed] = result
                elif failure_file.exists() and (failure := self._read(failure_file))["fingerprint"] == fingerprint:
                    runs.failed[seed] = failure["error"]
            except (KeyError, TypeError, ValueError) as error:
                runs.failed[seed] = f"Its file is damaged: {error}"
        return runs

    def save_result(self, cell: Cell, seed: int, result: dict[str, Any], model_files: dict[str, bytes]) -> None:
        """The result goes last, because it marks the run as finished."""
        model_folder = self.model_folder(cell, seed)
        shutil.rmtree(model_folder, ignore_errors=True)
        for name, data in model_files.items():
            write_whole(model_folder / name, data)
        self._write(self.result_file(cell, seed), cell, seed, result)
        self.failure_file(cell, seed).unlink(missing_ok=True)

    def save_failure(self, cell: Cell, seed: int, error: str) -> None:
        self._write(self.failure_file(cell, seed), cell, seed, {"error": error})

    def result_file(self, cell: Cell, seed: int) -> Path:
        return self._place("results", cell) / f"seed-{seed}.json"

    def failure_file(self, cell: Cell, seed: int) -> Path:
        return self._place("failures", cell) / f"seed-{seed}.json"

    def model_folder(self, cell: Cell, seed: int) -> Path:
        """A log folder in rl-zoo's layout, which ``enjoy -f`` takes."""
        return self._place("models", cell) / f"seed-{seed}"

    def _place(self, kind: str, cell: Cell) -> Path:
        return self.path / kind / slug(cell.env) / slug(cell.arm)

    @staticmethod
    def _write(path: Path, cell: Cell, seed: int, content: dict[str, Any]) -> None:
        head = {"format": FORMAT, "env": cell.env, "arm": cell.arm, "seed": seed, "fingerprint": cell.fingerprint}
        write_whole(path, json.dumps(head | content, separators=(",", ":")).encode() + b"\n")

    @staticmethod
    def _read(path: Path, newest: int = FORMAT) -> dict[str, Any]:
        content = json.loads(path.read_bytes())
        if content["format"] > newest:
            raise StudyError(f"{path} has format {content['format']}; this release reads {newest}. Upgrade sb3_vr.")
        return content


def _from_format_1(cell: Cell) -> Cell:
    settings = json.dumps(cell.settings)
    took_the_mixture = "VisitedStateReset" in settings and '"distribution"' not in settings
    defaults = {"VisitedStateReset.distribution": "mixture"} if took_the_mixture else {}
    return replace(cell, defaults=defaults, declared=cell.defaults)


def _renamed(record: dict[str, Any]) -> dict[str, Any]:
    """With our classes under their public names."""
    text = json.dumps(record)
    for stored, public in STORED_NAMES.items():
        text = text.replace(json.dumps(stored), json.dumps(public))
    return json.loads(text)


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            if key.startswith(BYTECODE) and not (key in old and key in new):
                continue  # another release of Python, or format 1: names and constants alone can be compared
            yield from _differences(old.get(key, "not set"), new.get(key, "not set"), f"{name}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        if any(any(_differences(*pair)) for pair in zip(old, new, strict=True)):
            yield f"{name} was {old!r} and is now {new!r}"
    elif old != new:
        yield f"{name} was {old!r} and is now {new!r}"

"""A study's plan and runs as one file, to keep in a repository or send on. Each line is one file of its folder."""

import json
from pathlib import Path

from sb3_vr.compare.folder import FORMAT, StudyFolder, slug, write_whole
from sb3_vr.compare.study import StudyError


def pack(folder: StudyFolder) -> bytes:
    """The plan, and then each run's result or error. Models are left out."""
    plan = folder.read_plan()
    assert plan is not None
    records = [json.loads((folder.path / "study.json").read_bytes())]
    for cell in plan.cells:
        runs = folder.read_runs(cell)
        records += runs.finished.values()
        head = {"format": FORMAT, "env": cell.env, "arm": cell.arm, "fingerprint": cell.fingerprint}
        records += [head | {"seed": seed, "error": error} for seed, error in runs.failed.items()]
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()


def unpack(file: Path, path: Path) -> StudyFolder:
    """Make the study's folder at ``path``. Nothing that is there is replaced."""
    try:
        plan, *runs = map(json.loads, filter(bytes.strip, file.read_bytes().splitlines()))
        records = {Path("study.json"): plan | {"cells": plan["cells"]}}
        for run in runs:
            kind = "failures" if "error" in run else "results"
            records[Path(kind, slug(run["env"]), slug(run["arm"]), f"seed-{int(run['seed'])}.json")] = run
    except (KeyError, TypeError, ValueError) as error:
        raise StudyError(
            f"{file} is no runs.jsonl of a report ({error}). Give that file, or a study's folder."
        ) from error
    if path.exists() and any(path.iterdir()) and not _holds(path / "study.json", plan):
        raise StudyError(f"{path} holds other files than this study's. Give a new folder with -o.")
    for name, record in records.items():
        if not (path / name).exists():
            write_whole(path / name, json.dumps(record).encode())
    return StudyFolder(path)


def _holds(file: Path, record: dict) -> bool:
    return file.is_file() and file.read_bytes() == json.dumps(record).encode()

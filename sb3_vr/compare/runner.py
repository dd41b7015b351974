"""Bring a study's folder up to date: check the study, train the runs that it lacks, and store each as it ends."""

import errno
import signal
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

from rich.console import Console

from sb3_vr.compare import plan
from sb3_vr.compare.folder import Cell, Plan, StudyFolder
from sb3_vr.compare.jobs import Job, News, Outcome
from sb3_vr.compare.progress import Display
from sb3_vr.compare.study import Study, StudyError

Backend = Callable[[list[Job]], Generator[News]]


def run_study(
    study: Study, folder: StudyFolder, backend: Backend, console: Console, device: str = "cpu", threads: int = 1
) -> int:
    """Returns how many runs failed. Raises KeyboardInterrupt after a signal, once all ended runs are stored."""
    recipes = plan.resolve(study)
    asked = [plan.as_cell(arm, recipe, study.seeds) for (_, arm), recipe in recipes.items()]
    # A first look without the lock, so that a refused study leaves nothing behind.
    _joined_plan(study, folder, asked)
    with folder.locked():
        joined = _joined_plan(study, folder, asked)
        folder.write_plan(joined)
        asked = _as_stored(asked, joined)
        finished = [set(folder.read_runs(cell).finished) for cell in asked]
        # Seed by seed, so that an unfinished study has about as many runs of each arm.
        runs = [
            (cell, seed) for seed in study.seeds for cell, done in zip(asked, finished, strict=True) if seed not in done
        ]
        total = len(asked) * len(study.seeds)
        console.print(f"{total} runs: {total - len(runs)} finished earlier, {len(runs)} to train on device {device}.")
        _warn_of_unequal_budgets(asked, console)
        jobs = [Job(recipes[cell.env, cell.arm], seed, device, threads) for cell, seed in runs]
        return _train(runs, backend(jobs), folder, console) if jobs else 0


def _joined_plan(study: Study, folder: StudyFolder, asked: list[Cell]) -> Plan:
    cells, stored = folder.extend(asked), folder.read_plan()
    arms = list(dict.fromkeys(cell.arm for cell in cells))
    if study.baseline is not None and study.baseline not in arms:
        raise StudyError(f"The baseline {study.baseline!r} is not an arm. Choose from {', '.join(map(repr, arms))}.")
    earlier = stored.baseline if stored and stored.baseline in arms else plan.default_baseline(study)
    final_share = study.final_share if study.final_share is not None else stored.final_share if stored else 0.0
    return Plan(cells, study.baseline or earlier, final_share)


def _as_stored(asked: list[Cell], joined: Plan) -> list[Cell]:
    """A cell with results keeps its first record, whose fingerprint they carry, however this release would spell it."""
    stored = {(cell.env, cell.arm): cell for cell in joined.cells}
    return [stored[cell.env, cell.arm] for cell in asked]


def _warn_of_unequal_budgets(cells: list[Cell], console: Console) -> None:
    for env in dict.fromkeys(cell.env for cell in cells):
        budgets = {cell.arm: cell.settings["hyperparams"]["n_timesteps"] for cell in cells if cell.env == env}
        if len(set(budgets.values())) > 1:
            listing = ", ".join(f"{arm} {steps:,}" for arm, steps in budgets.items())
            console.print(f"The arms get unequal steps on {env}: {listing}. -n gives all the same.", style="yellow")


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note the signals that ask us to stop, so that none lands between a model and its result."""
    received: list[int] = []
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in numbers
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _train(runs: list[tuple[Cell, int]], feed: Generator[News], folder: StudyFolder, console: Console) -> int:
    display, failures = Display(console, runs), 0
    with _deferred_signals() as signals, closing(feed), display.bars:
        for news in feed:
            for index, item in news.items():
                if not isinstance(item, Outcome):
                    display.advance(index, item)
                elif item.result is not None:
                    folder.save_result(*runs[index], item.result, item.model_files)
                    display.end(index, f"score {item.result['curve']['score'][-1]:.6g}", item.result["total_seconds"])
                elif not (signals or item.disk_full):  # a signal to the whole group also kills workers
                    failures += 1
                    folder.save_failure(*runs[index], item.error)
                    display.end(index, f"FAILED. {item.error.splitlines()[0]}", None)
            if any(isinstance(item, Outcome) and item.disk_full for item in news.values()):
                raise OSError(errno.ENOSPC, "A worker's disk is full", tempfile.gettempdir())
            if signals:
                raise KeyboardInterrupt
            display.refresh()
    return failures

"""Show how far a study is, and how long the rest will take."""

import time
from collections import defaultdict
from datetime import timedelta
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from sb3_vr.compare.folder import Cell

_MAX_BARS = 16


class Forecast:
    """The time left, from the speed of each arm on each env, since these differ many times over."""

    def __init__(self, runs: list[tuple[Cell, int]]) -> None:
        self._kinds = [(cell.env, cell.arm) for cell, _ in runs]
        self._steps = [cell.settings["hyperparams"]["n_timesteps"] for cell, _ in runs]
        self._left = dict.fromkeys(range(len(runs)), 1.0)
        self._first_seen: dict[int, tuple[float, float]] = {}
        self._paces: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)  # seconds per step
        self._slots = 1

    def advance(self, index: int, share: float, now: float) -> None:
        if share < 1 - self._left[index] - 1e-9:  # it was started again
            del self._first_seen[index]
        since, share_then = self._first_seen.setdefault(index, (now, share))
        self._left[index] = 1 - share
        self._slots = len(self._first_seen)
        # A run's first steps include its start-up, and would give a wild pace.
        if share - share_then >= 0.02 or (share > share_then and now - since > 30):
            self._paces[self._kinds[index]][index] = (now - since) / ((share - share_then) * self._steps[index])

    def end(self, index: int, total_seconds: float | None) -> None:
        del self._left[index]
        self._slots = max(self._slots, len(self._first_seen))
        self._first_seen.pop(index, None)
        if total_seconds is not None:
            self._paces[self._kinds[index]][index] = total_seconds / self._steps[index]

    def share_done(self) -> float:
        return 1 - sum(self._left.values()) / len(self._steps)

    def seconds_left(self) -> float | None:
        if not self._paces:
            return None
        paces = {kind: fmean(by_run.values()) for kind, by_run in self._paces.items()}
        usual = fmean(paces.values())
        work = [left * self._steps[i] * paces.get(self._kinds[i], usual) for i, left in self._left.items()]
        return max([sum(work) / self._slots, *work])


class Display:
    """Bars on a terminal, and everywhere one line for each run that ends."""

    def __init__(self, console: Console, runs: list[tuple[Cell, int]]) -> None:
        self._names = [f"{cell.arm} on {cell.env}, seed {seed}" for cell, seed in runs]
        self._forecast, self._ended = Forecast(runs), 0
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._overall = self.bars.add_task(self._status(), total=1)
        self._run_bars: dict[int, TaskID] = {}

    def _status(self) -> str:
        seconds = self._forecast.seconds_left()
        time_left = "" if seconds is None else f", {timedelta(seconds=round(seconds))} left"
        return f"{self._ended}/{len(self._names)} runs{time_left}"

    def advance(self, index: int, share: float) -> None:
        self._forecast.advance(index, share, time.monotonic())
        if index not in self._run_bars and len(self._run_bars) < _MAX_BARS:
            self._run_bars[index] = self.bars.add_task(f"  {self._names[index]}", total=1)
        if index in self._run_bars:
            self.bars.update(self._run_bars[index], completed=share)

    def end(self, index: int, summary: str, total_seconds: float | None) -> None:
        self._forecast.end(index, total_seconds)
        self._ended += 1
        if index in self._run_bars:
            self.bars.remove_task(self._run_bars.pop(index))
        self.bars.console.print(f"[{self._status()}] {self._names[index]}: {summary}", soft_wrap=True)

    def refresh(self) -> None:
        self.bars.update(self._overall, description=self._status(), completed=self._forecast.share_done())

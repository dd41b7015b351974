"""The real steps that have been taken in one layout of a task, as a graph over cells, and the best ways through it."""

from collections.abc import Hashable, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from sb3_vr.restarts.mixture import Mixture, weighted_index
from sb3_vr.restarts.visitation import Visit

END = -1  # where a terminal step leads
LONGEST_PLAN, LONGEST_HISTORY = 600, 2000
_ROOTS_KEPT = 1024


def best_returns(
    cells: np.ndarray, gains: np.ndarray, outcomes: np.ndarray, n_cells: int, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Algorithm 4.1, with a discount in place of its horizon: the best return from each cell, and by each move.

    A move is worth the mean of its recorded outcomes, so a run of luck is no path. A path may stop anywhere.

    :param cells: (M,), where each move starts
    :param gains: (M,), its mean gain
    :param outcomes: (K, 3): a move, the cell that it led to or ``END``, and how often
    """
    moves, targets, counts = outcomes.T
    shares = gamma * counts / np.bincount(moves, counts, len(cells))[moves]
    # Repeating a move until it leaves its cell is summed at once.
    stays = targets == cells[moves]
    repeats = 1 / (1 - np.bincount(moves, shares * stays, len(cells)))
    gains, shares = gains * repeats, shares * ~stays * repeats[moves]
    values, returns = np.zeros(n_cells + 1), gains  # the last is END's
    for _ in range(LONGEST_PLAN):
        returns = gains + np.bincount(moves, shares * values[targets], len(cells))
        before, values = values, np.zeros(n_cells + 1)
        np.maximum.at(values, cells, returns)
        if (values - before <= 1e-3 * values).all():
            break
    return values[:-1], returns


class World:
    """Cells and moves are numbered as they come. A move is a cell and an action, or None for any action."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.visits: list[int] = []
        self.starts: list[Visit | None] = []  # for each cell, the state that was reached in the fewest steps
        self.depths: list[int] = []
        self.roots: dict[int, None] = {}  # where true starts lie, the latest last
        self.moves: dict[tuple[int, Hashable], int] = {}
        self.tries: list[int] = []
        self.gain_sums: list[float] = []
        self.last_targets: list[int] = []
        self.examples: list[Any] = []  # for each move, what the learner saw and did, if it has said
        self.outcomes: dict[tuple[int, int], int] = {}
        self.values = np.zeros(0)
        self.way: list[int] = []  # the cells that the best moves lead through from the roots, the best first
        self.best_moves: list[int] = []
        self.following: dict[int, int] = {}  # for each cell, the best outcome of its best move
        self.reach = 0.25  # the share of the way, back from its end, that restarts cover
        self.density: tuple[Mixture, int] | None = None  # over its cells, and the visits when that was fitted
        self.log_densities = np.zeros(0)  # of the cells under that mixture; NaN until needed
        self.has_success = False
        self.unplanned_steps = 0

    def cell(self, key: Hashable, start: Visit | None, depth: int) -> int:
        """Count a visit."""
        number = self.numbers.setdefault(key, len(self.visits))
        if number == len(self.visits):
            self.visits.append(0)
            self.starts.append(None)
            self.depths.append(depth)
        self.visits[number] += 1
        if start is not None and (self.starts[number] is None or depth < self.depths[number]):
            self.starts[number], self.depths[number] = start, depth
        return number

    def add_root(self, cell: int) -> None:
        self.roots.pop(cell, None)
        self.roots[cell] = None
        if len(self.roots) > _ROOTS_KEPT:
            del self.roots[next(iter(self.roots))]

    def add_move(self, cell: int, name: Hashable, target: int, gain: float, example: Any) -> bool:
        """Returns whether the move led elsewhere the last time."""
        number = self.moves.setdefault((cell, name), len(self.tries))
        if number == len(self.tries):
            self.tries.append(0)
            self.gain_sums.append(0.0)
            self.examples.append(example)
            self.last_targets.append(target)
        self.examples[number] = self.examples[number] or example
        self.tries[number] += 1
        self.gain_sums[number] += gain
        self.has_success |= gain > 0
        self.unplanned_steps += 1
        self.outcomes[number, target] = self.outcomes.get((number, target), 0) + 1
        last, self.last_targets[number] = self.last_targets[number], target
        return last != target

    def begin_episode(self, cell: int, is_true_start: bool) -> None:
        """Its moves follow, in order."""
        if is_true_start:
            self.add_root(cell)

    def value(self, cell: int) -> float:
        return float(self.values[cell]) if cell < len(self.values) else 0.0

    def plan(self, gamma: float) -> None:
        self.unplanned_steps = 0
        if not self.has_success:
            return
        cells = np.array([cell for cell, _ in self.moves])
        outcomes = np.column_stack([np.array(list(self.outcomes)), list(self.outcomes.values())])
        self.values, returns = best_returns(
            cells, np.divide(self.gain_sums, self.tries), outcomes, len(self.visits), gamma
        )
        best = np.full(len(self.visits), -1)
        order = np.lexsort((np.array(self.tries), returns))
        best[cells[order]] = order
        self._follow(best.tolist(), outcomes[best[cells[outcomes[:, 0]]] == outcomes[:, 0]])

    def _follow(self, best: Sequence[int], outcomes: np.ndarray) -> None:
        """Algorithm 4.2: read off where the best moves lead from the roots."""
        targets: dict[int, list[int]] = {}
        for move, target, _ in outcomes.tolist():
            targets.setdefault(move, []).append(target)
        values = [*self.values.tolist(), 0.0]
        self.following = {
            cell: max(targets[move], key=lambda to: (to != cell, values[to]))
            for cell, move in enumerate(best)
            if move >= 0
        }
        way = [root for root in self.roots if values[root] > 0]
        seen = {*way, END}
        for cell in way:
            # A move that is no action holds all that the agent has done there, of which the best is the way.
            for target in [self.following[cell]] if (cell, None) in self.moves else targets[best[cell]]:
                if target not in seen and values[target] > 0:
                    seen.add(target)
                    way.append(target)
        self.way = sorted(way, key=lambda cell: -self.values[cell])
        self.best_moves = [best[cell] for cell in self.way]

    def best_path(self) -> list[int]:
        """The cells from the latest solved root to a success."""
        following = self.following
        path = [root for root in self.roots if self.value(root) > 0][-1:]
        while path and following[path[-1]] in following and following[path[-1]] not in path:
            path.append(following[path[-1]])
        return path

    def distances(self, cells: Sequence[int]) -> np.ndarray:
        """To a success, counted along the best path: a cell is as far as the place on it that has the same value."""
        values = np.array([self.value(cell) or np.nan for cell in cells])
        marks = np.sort(-np.log(self.values[self.best_path()]))
        if len(marks) < 2:
            return -np.log(values)
        beyond = -np.log(values) - (within := np.clip(-np.log(values), marks[0], marks[-1]))
        return np.interp(within, marks, np.arange(len(marks))) + beyond * len(marks) / max(np.ptp(marks), 1e-9)

    def rare_cell(self, rng: np.random.Generator) -> int | None:
        """Drawn by 1/visits²."""
        weights = np.array([start is not None for start in self.starts]) / np.square(self.visits, dtype=float)
        return weighted_index(weights, rng) if weights.any() else None

    def cell_on_way(self, rng: np.random.Generator) -> int | None:
        near = [cell for cell in self.way[: 1 + int(self.reach * len(self.way))] if self.starts[cell] is not None]
        return near[rng.integers(len(near))] if near else None


class UnshortenedWorld(World):
    """Its ways are real paths from true starts, joined at the restarts, with all their loops and detours."""

    def __init__(self) -> None:
        super().__init__()
        self.histories: dict[int, np.ndarray] = {}  # the fewest moves that have really led to each cell
        self.paths: dict[int, np.ndarray] = {}  # the same to a success, by its first cell
        self._history: list[int] | None = None

    def begin_episode(self, cell: int, is_true_start: bool) -> None:
        super().begin_episode(cell, is_true_start)
        if is_true_start:
            self.histories[cell] = np.zeros(0, np.int32)
        self._history = self.histories[cell].tolist() if cell in self.histories else None

    def add_move(self, cell: int, name: Hashable, target: int, gain: float, example: Any) -> bool:
        surprised = super().add_move(cell, name, target, gain, example)
        if self._history is not None and len(self._history) < LONGEST_HISTORY:
            move = self.moves[cell, name]
            self._history += [move] * (name is not None or self._history[-1:] != [move])
            table, key = (self.paths, self._first_cell()) if gain > 0 else (self.histories, target)
            if key not in table or len(self._history) < len(table[key]):
                table[key] = np.array(self._history, np.int32)
        return surprised

    def _first_cell(self) -> int:
        assert self._history is not None
        return next(islice(self.moves, self._history[0], None))[0]

    def plan(self, gamma: float) -> None:
        self.unplanned_steps, self.values = 0, np.zeros(len(self.visits))
        cells = np.array([cell for cell, _ in self.moves])
        for path in self.paths.values():
            self.values[cells[path[::-1]]] = gamma ** np.arange(len(path))
            self.following |= pairwise(cells[path].tolist())
        self.best_moves = [move for path in self.paths.values() for move in path.tolist()]
        self.way = sorted(np.flatnonzero(self.values).tolist(), key=lambda cell: -self.values[cell])

"""Takes in episodes, and says where the next one starts."""

import math
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sb3_vr.restarts.mixture import weighted_index
from sb3_vr.restarts.sparse.cells import Cells
from sb3_vr.restarts.sparse.frontier import thin_cell
from sb3_vr.restarts.sparse.rewards import RewardKind
from sb3_vr.restarts.sparse.world import END, UnshortenedWorld, World
from sb3_vr.restarts.visitation import Visit

TRUE, RARE, PATH, MIXTURE = range(4)
DISTRIBUTIONS = ("auto", "rare", "path")
# Rewards and cells are judged on this many true-start steps. One lucky episode must not settle that rewards guide.
WARM_UP_STEPS, EPISODES_TO_TRUST_REWARDS = 1000, 10
# A restart is cut after this many steps, or after crossing this many cells. A longer one drifts back to the usual.
SHORTEST_RESTART, CELLS_PER_RESTART = 30, 2.5
# Shares of steps: in rare restarts while a start has no way to a success, and afterwards; and along the ways, which
# is scaled by how often true starts still fail.
SEARCH_SHARE, LATER_SEARCH_SHARE, PATH_SHARE = 0.8, 0.1, 0.5
LEAST_SEARCH = 0.25  # of SEARCH_SHARE
# The way's covered share grows after a success and shrinks after a failure, so that about a third succeed.
FURTHER, NEARER = 1.15, 0.93
# After PATIENCE steps, the search turns to another start that has failed. Cells are split after STALLED_AFTER steps
# without a new one, and after a success until there are enough to show the way.
PATIENCE, STALLED_AFTER, FEWEST_CELLS = 20_000, 2_000, 200
# Bounds on memory. Rows and bytes count apart for the worlds' moves, the lessons, and the steps kept for splitting.
MOST_ROWS, MOST_BYTES, MOST_WORLDS = 2**16, 2**28, 32
# Cloning draws on this many worlds, and restarts on the latest few of them.
LESSON_SETS_KEPT, WAYS_IN_USE = 256, 4
# If more than this share of repeated moves surprise, luck is large, and a move is taught only after several tries.
LUCKY_ABOVE, TRIES_UNDER_LUCK = 0.3, 8


def bytes_in(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(bytes_in, value.values() if isinstance(value, dict) else value))
    return getattr(value, "nbytes", None) or sys.getsizeof(value)


class Order(NamedTuple):
    """How an episode is to start."""

    kind: int = TRUE
    sparse: bool = False
    start: Visit | None = None
    world: int = -1
    depth: int = 0  # steps from a true start
    limit: float = math.inf
    needs_every_state: bool = True  # or a few of them will do to restart from


@dataclass
class Episode:
    """For each step: the state that was left, and what came of it."""

    kind: int
    world: int
    depth: int
    states: list[np.ndarray] = field(default_factory=list)
    contexts: list[Hashable] = field(default_factory=list)
    visits: list[Visit | None] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)  # the learner's, if it imitates
    terminated: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    def row_bytes(self) -> int:
        """About what one step takes to keep."""
        return 1 + bytes_in([self.observations[:1], [visit.state for visit in self.visits[:1] if visit]])

    @property
    def is_true_start(self) -> bool:
        return self.kind == TRUE and self.depth == 0


class Explorer:
    """:param restart_share: the probability that an episode restarts; None follows the need"""

    def __init__(self, distribution: str, restart_share: float | None, gamma: float) -> None:
        self.distribution, self.restart_share, self.gamma = distribution, restart_share, gamma
        self.shortens = True
        self.rewards: RewardKind | None = None
        self.cells: Cells | None = None  # set once the rewards are judged sparse
        self.guided = False  # for good
        self.worlds: dict[int, World] = {}  # the last used comes last
        self.lessons: dict[int, list[Any]] = {}  # by world, and kept after it is dropped
        self.unsolved: list[tuple[int, int]] = []  # world and root; the first is being searched
        self.steps = self.cells_found = self.worlds_made = 0
        self.first_success: int | None = None
        self.failure_rate, self.has_penalties, self.has_final_success = 1.0, False, False
        self.fatal_rate = 0.0  # of true-start episodes that end with a penalty
        self.repeats = self.surprises = 0
        self.lengths = [1.0, float(SHORTEST_RESTART), float(SHORTEST_RESTART)]
        self._searched = self._stalled = 0
        self.kept: list[Episode] | None = []  # all episodes so far, while they may have to be sorted anew
        self._most_rows = MOST_ROWS

    @property
    def sparse(self) -> bool:
        return self.cells is not None

    @property
    def policy_is_no_guide(self) -> bool:
        """Whether a search is on in which it has had no success to learn from, or has had its chance."""
        return bool(self.unsolved) and (self.first_success is None or self._searched > STALLED_AFTER)

    def blank(self) -> Explorer:
        return Explorer(self.distribution, self.restart_share, self.gamma)

    def add(self, episode: Episode) -> None:
        self.steps += len(episode)
        if self.guided or episode.kind == MIXTURE:
            return
        if not np.isfinite(np.array(episode.states)).all():
            self.guided = self.cells is None  # the mixture passes over such states, and says so
            return
        if self.kept is not None:
            self.kept.append(episode)
        if self.cells is None:
            return self._judge()
        self._most_rows = min(MOST_ROWS, MOST_BYTES // episode.row_bytes())
        self._take_in(episode)
        if self.kept is not None and (self.cells.exact or self.steps > self._most_rows):
            self.kept = None
        if self.first_success is None:
            # Without the episodes to sort anew, finer cells mean starting over, which waits longer.
            patience = min(10 * self.cells_found, STALLED_AFTER) if self.kept else PATIENCE
            if self._stalled > patience and (finer := self.cells.finer()):
                self._sort_into(finer)
        while self.first_success and self.kept and self.cells_found < FEWEST_CELLS and (finer := self.cells.finer()):
            self._sort_into(finer)

    def _judge(self) -> None:
        assert self.kept is not None
        kept = self.kept
        enough = sum(map(len, kept)) >= WARM_UP_STEPS
        if enough or len(kept) <= EPISODES_TO_TRUST_REWARDS or len(kept) % EPISODES_TO_TRUST_REWARDS == 0:
            steps = [(np.array(each.rewards), np.reshape(each.actions, (len(each), -1))) for each in kept]
            self.rewards = RewardKind.of(steps)
        assert self.rewards is not None
        if self.rewards.guides and self.distribution == "auto":
            self.guided = len(kept) >= EPISODES_TO_TRUST_REWARDS
            self.kept = None if self.guided else kept
        elif enough:
            self._sort_into(Cells.fit([np.array(each.states) for each in kept]))

    def _sort_into(self, cells: Cells) -> None:
        self.cells, self.worlds, self.unsolved, self.cells_found = cells, {}, [], 0
        for episode in self.kept or ():
            self._take_in(episode)
        self._stalled = 0

    def _world_for(self, keys: Sequence[Hashable], hint: int = -1) -> int | None:
        """Layouts that have no cell in common are worlds apart."""
        if hint in self.worlds:
            return hint
        return next(
            (name for name, world in reversed(self.worlds.items()) if not world.numbers.keys().isdisjoint(keys)), None
        )

    def _take_in(self, episode: Episode) -> None:
        assert self.cells is not None and self.rewards is not None
        keys = self.cells.keys(np.array(episode.states), episode.contexts)
        name = self._world_for(keys, episode.world)
        if name is None:
            name, self.worlds_made = self.worlds_made, self.worlds_made + 1
        world = self.worlds[name] = (
            self.worlds.pop(name) if name in self.worlds else World() if self.shortens else UnshortenedWorld()
        )
        known = len(world.visits)
        depths = range(episode.depth, episode.depth + len(keys))
        cells = list(map(world.cell, keys, episode.visits, depths, strict=True))
        self.cells_found += len(world.visits) - known
        self._stalled = 0 if len(world.visits) > known else self._stalled + len(episode) * (episode.kind == RARE)
        gains = self.rewards.gains(np.array(episode.rewards), episode.terminated)
        self.has_final_success |= bool(episode.terminated and gains[-1] > 0)
        self.has_penalties |= bool((gains < 0).any())
        world.begin_episode(cells[0], episode.is_true_start)
        self._add_moves(world, episode, cells, gains.tolist())
        succeeded = bool((gains > 0).any())
        if succeeded and self.first_success is None:
            self.first_success = self.steps
        self.lengths[episode.kind] += 0.3 * (len(episode) - self.lengths[episode.kind])
        if episode.is_true_start:
            self.failure_rate += 0.05 * ((not succeeded) - self.failure_rate)
            self.fatal_rate += 0.1 * (bool(episode.terminated and gains[-1] < 0) - self.fatal_rate)
        elif episode.kind == PATH:
            world.reach = min(max(world.reach * (FURTHER if succeeded else NEARER), 0.05), 1.0)
        # Planning takes time in proportion to the world's size, so a large one waits for more steps.
        if world.unplanned_steps > len(world.tries) * (1 / 8 if self.cells.exact else 2) or (
            succeeded and not world.way
        ):
            self._plan(name)
        self._update_search(name, cells[0] if episode.is_true_start and not succeeded else None, episode)
        self._forget()

    def _add_moves(self, world: World, episode: Episode, cells: list[int], gains: list[float]) -> None:
        assert self.cells is not None
        targets = cells[1:] + [END] * (episode.terminated or gains[-1] > 0)
        by_action = self.cells.exact and np.asarray(episode.actions[0]).dtype.kind != "f"
        is_watched = len(episode.observations) == len(episode)
        for step, (cell, target, gain) in enumerate(zip(cells, targets, gains, strict=False)):
            if by_action:
                action, known = episode.actions[step], len(world.tries)
                example = (episode.observations[step], action) if is_watched else None
                self.surprises += world.add_move(cell, np.asarray(action).tobytes(), target, gain, example)
                self.repeats += len(world.tries) == known
            else:
                # The best crossing ever made would be too hopeful in a coarse cell, so all are averaged.
                world.add_move(cell, None, target, gain, None)

    def _plan(self, name: int) -> None:
        world = self.worlds[name]
        world.plan(min(self.gamma, 0.999))
        tries = TRIES_UNDER_LUCK if self.surprises > LUCKY_ABOVE * self.repeats else 1
        lessons = [world.examples[move] for move in world.best_moves if world.tries[move] >= tries]
        self.lessons.pop(name, None)
        if any(lessons):
            self.lessons[name] = list(filter(None, lessons))
        while len(self.lessons) > LESSON_SETS_KEPT:
            del self.lessons[next(iter(self.lessons))]

    def plan_all(self) -> None:
        for name in [name for name, world in self.worlds.items() if world.unplanned_steps]:
            self._plan(name)

    def _update_search(self, name: int, failed_root: int | None, episode: Episode) -> None:
        searched = self.unsolved[:1]
        if failed_root is not None and (name, failed_root) not in self.unsolved:
            self.unsolved = [*searched, *self.unsolved[1:][-2:], (name, failed_root)]
        self._searched += len(episode) * (episode.kind == RARE)
        others = [each for each in self.unsolved if each[0] != self.unsolved[0][0]]
        # Until a first success, no other layout is any easier, unless this one is exhausted.
        if self._searched > PATIENCE and others and (self.first_success or self._stalled > STALLED_AFTER):
            self.unsolved = others
        self.unsolved = [(n, root) for n, root in self.unsolved if n in self.worlds and not self.worlds[n].value(root)]
        if self.unsolved[:1] != searched:
            self._searched = 0

    def _forget(self) -> None:
        most = self._most_rows
        while (
            len(self.worlds) > MOST_WORLDS
            or sum(len(w.outcomes) + len(w.visits) for w in self.worlds.values()) > 2 * most
        ):
            searched = [name for name, _ in self.unsolved]
            name = next((name for name in self.worlds if name not in searched), next(iter(self.worlds)))
            del self.worlds[name]
            self.unsolved = [each for each in self.unsolved if each[0] != name]
        while len(self.lessons) > 1 and sum(map(len, self.lessons.values())) > most:
            del self.lessons[next(iter(self.lessons))]

    def next_order(self, rng: np.random.Generator) -> Order:
        every = self.cells.exact if self.cells else not (self.rewards and self.rewards.guides)
        return self._start(rng)._replace(needs_every_state=every)

    def _start(self, rng: np.random.Generator) -> Order:
        if self.cells is None:
            return Order(MIXTURE if self.rewards and self.rewards.guides and self.distribution == "auto" else TRUE)
        solved = [name for name, world in self.worlds.items() if world.way][-WAYS_IN_USE:]
        kind = weighted_index(self._chances(bool(solved)), rng)
        names = [self.unsolved[0][0]] if kind == RARE and self.unsolved else solved or list(self.worlds)[-1:]
        if kind == TRUE or not names:
            return Order(TRUE, True)
        name = names[rng.integers(len(names))]
        world = self.worlds[name]
        cell = self._rare_cell(world, rng) if kind == RARE else world.cell_on_way(rng)
        if cell is None:
            return Order(TRUE, True)
        cell_steps = 1 if self.cells.exact else self.cells.across
        limit = max(SHORTEST_RESTART, CELLS_PER_RESTART * cell_steps)
        if kind == PATH:
            limit = max(limit, cell_steps * min(world.way.index(cell), 100))
        return Order(kind, True, world.starts[cell], name, world.depths[cell], limit)

    def _rare_cell(self, world: World, rng: np.random.Generator) -> int | None:
        assert self.cells is not None
        return world.rare_cell(rng) if self.cells.exact else thin_cell(world, rng)

    def _chances(self, has_way: bool) -> np.ndarray:
        """Of a true start, a rare one and one on a way."""
        rare = LATER_SEARCH_SHARE * max(self.failure_rate, 0.5)
        if self.unsolved or self.distribution == "rare":
            rare = SEARCH_SHARE
        elif not self.has_final_success and self._stalled <= STALLED_AFTER:
            rare = SEARCH_SHARE / 2  # what has been found may be a stage on the way
        rare *= self.distribution != "path"
        if self.has_penalties and self.first_success is None and self.distribution == "auto":
            # Avoiding them may be the whole task, above all while they end the episodes.
            rare *= min(PATIENCE / self.steps, max(1 - self.fatal_rate, LEAST_SEARCH))
        path = (1 - rare) * PATH_SHARE * max(self.failure_rate, 0.1) * (has_way and self.distribution != "rare")
        chances = np.array([1 - rare - path, rare, path]) / self.lengths
        if self.restart_share is not None and chances[1:].any():
            return np.array([1 - self.restart_share, *(self.restart_share * chances[1:] / chances[1:].sum())])
        return chances

    def distances(self, states: np.ndarray, contexts: Sequence[Hashable]) -> np.ndarray:
        """From each of an episode's states to a success, in cells of the best path; NaN where no way is known."""
        assert self.cells is not None
        keys = self.cells.keys(states, contexts)
        name = self._world_for(keys)
        if name is None:
            return np.full(len(keys), np.nan)
        world = self.worlds[name]
        return world.distances([world.numbers.get(key, len(world.visits)) for key in keys])

    def figures(self) -> dict[str, float]:
        ways = [world for world in self.worlds.values() if world.way]
        figures: dict[str, float] = {"cells": self.cells_found, "solved_layouts": max(len(self.lessons), len(ways))}
        if self.first_success is not None:
            figures["first_success"] = self.first_success
        return figures | ({"path_cells": len(ways[-1].way)} if ways else {})

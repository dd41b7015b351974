"""Algorithms 4.1 and 4.2: join stored transitions into paths with high returns.

``N`` is the number of transitions and ``T`` the horizon. A successor table is (N, K), padded with the index ``N``.
"""

from typing import NamedTuple

import numpy as np

from sb3_vr.stile import thresholds

METRICS = ("l2", "linf")


def distance(differences: np.ndarray, metric: str) -> np.ndarray:
    """The l2 norm over the last axis, or the thesis's stricter ``sqrt(dim) * max |difference|``."""
    if metric == "l2":
        return np.sqrt(np.einsum("...i,...i->...", differences, differences))
    return np.sqrt(differences.shape[-1], dtype=differences.dtype) * np.abs(differences).max(axis=-1)


def distinct_rows(*arrays: np.ndarray) -> np.ndarray:
    """The first index of each distinct row, told apart by one random projection."""
    rng = np.random.default_rng(0)
    keys = sum((array * rng.standard_normal(array.shape[1])).sum(axis=1) for array in arrays)
    return np.unique(keys, return_index=True)[1]


def _principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal columns, near those of the most variance: a few rounds of subspace iteration, at linear cost."""
    centred = rows - rows.mean(axis=0)
    axes = np.random.default_rng(0).standard_normal((rows.shape[1], min(4 * count, rows.shape[1])))
    for _ in range(3):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    within = centred @ axes
    return axes @ np.linalg.eigh(within.T @ within)[1][:, -count:]


def nearby(
    states: np.ndarray, queries: np.ndarray, threshold: float, metric: str, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``count`` states within ``threshold`` of each query: their indices, and their distances (inf for none)."""
    from scipy.spatial import KDTree

    points, probes = states, queries
    if states.shape[1] > thresholds.SEARCH_AXES:
        axes = _principal_axes(states[:: max(len(states) // 1024, 1)].astype(np.float64), thresholds.SEARCH_AXES)
        points, probes = states @ axes, queries @ axes
    # Projection shortens distances, and both tests are at least as strict as l2, so this bound loses nothing.
    bound = threshold * (1 + 1e-6) + 1e-6
    _, indices = KDTree(points, balanced_tree=False).query(probes, range(1, count + 1), distance_upper_bound=bound)
    distances = np.full(indices.shape, np.inf, np.float32)
    for column in range(count):
        rows = np.flatnonzero(indices[:, column] < len(states))
        distances[rows, column] = distance(states[indices[rows, column]] - queries[rows], metric)
    distances[distances > threshold] = np.inf
    return indices, distances


def find_successors(
    states: np.ndarray,
    next_states: np.ndarray,
    following: np.ndarray,
    threshold: float,
    metric: str,
    n_neighbours: int,
    own_window: int = 0,
) -> np.ndarray:
    """What may follow each transition: the one that really did, then those that begin near its next state.

    :param following: (N,), the transition that really followed, or ``N``
    :param own_window: a jump may not land within this many places of where it left, unless the states are the same.
        Such a jump only skips or repeats a step, and would be paid for it.
    """
    count = len(states)
    # Copies of one transition would crowd the others out of a capped list.
    distinct = distinct_rows(states, next_states)
    candidates = min(thresholds.CANDIDATES_PER_NEIGHBOUR * n_neighbours + 1, len(distinct))
    indices, distances = nearby(states[distinct], next_states, threshold, metric, candidates)
    indices = np.append(distinct, count)[indices]
    too_close = (np.abs(indices - np.arange(1, count + 1)[:, None]) <= own_window) & (distances > 0) & (own_window > 0)
    distances[too_close | (indices == following[:, None])] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :n_neighbours]
    jumps = np.take_along_axis(np.where(np.isfinite(distances), indices, count), order, axis=1)
    return np.column_stack([following, jumps])


class ReturnTable(NamedTuple):
    """``M[t, i]`` is ``values[t, column[i]]``. The padding index ``N`` has a column of its own, all -inf."""

    values: np.ndarray  # (T, N + 1)
    column: np.ndarray  # (N + 1,)


def best_returns(rewards: np.ndarray, terminal: np.ndarray, successors: np.ndarray, horizon: int) -> ReturnTable:
    """Algorithm 4.1: the best return of a path that takes transition ``i`` at time ``t``.

    A path ends with a terminal transition, at any time, or at the horizon. One that can reach neither has -inf.
    """
    count = len(rewards)
    successors = np.sort(np.where(terminal[:, None], count, successors), axis=1)
    degree = (successors < count).sum(axis=1)
    # With the best connected first, the k-th successors fill a prefix, and no time goes on padding.
    order = np.lexsort((terminal, -degree))
    column = np.append(np.argsort(order), count)
    layers = [column[successors[order[: (degree > k).sum()], k]] for k in range(degree.max())]
    sorted_rewards = rewards[order].astype(np.float32)
    values = np.empty((horizon, count + 1), np.float32)
    linked = len(layers[0]) if layers else 0
    endings = np.where(terminal[order], sorted_rewards, -np.inf)
    values[:, linked:] = np.hstack([endings, -np.inf], dtype=np.float64)[linked:]
    values[-1, :count] = sorted_rewards
    for t in range(horizon - 2, -1, -1) if layers else ():
        later, best = values[t + 1], values[t, :linked]
        later.take(layers[0], out=best, mode="wrap")
        for layer in layers[1:]:
            head = best[: len(layer)]
            np.maximum(head, later.take(layer, mode="wrap"), out=head)
        best += sorted_rewards[:linked]
    return ReturnTable(values, column)


def synthesize(
    table: ReturnTable,
    terminal: np.ndarray,
    successors: np.ndarray,
    starts: np.ndarray,
    n_paths: int,
    epsilons: tuple[float, float],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Algorithm 4.2: read paths, as transition indices, from the best of ``starts``.

    :param epsilons: the chance of a random successor, where the best one is new to the path, and where it is not
    """
    values, column = table
    opening = values[0, column[starts]]
    starts = starts[np.argsort(-opening, kind="stable")[: np.isfinite(opening).sum()]]
    if not len(starts):
        return []
    horizon, paths = len(values), np.arange(n_paths)
    steps = np.empty((horizon, n_paths), np.intp)
    steps[0] = current = np.resize(starts, n_paths)
    # A finished path repeats its terminal transition, and is cut there afterwards.
    successors = np.where(terminal[:, None], np.arange(len(terminal))[:, None], successors)
    columns = column[successors]
    used = np.zeros((n_paths, len(terminal)), bool)
    draws = rng.random((horizon, n_paths))
    may_explore = draws.min(axis=1) < max(epsilons)
    for t in range(1, horizon):
        used[paths, current] = True
        ahead = values[t].take(columns[current])
        best = successors[current, ahead.argmax(axis=1)]
        if may_explore[t]:
            for path in np.flatnonzero(draws[t] < np.where(used[paths, best], epsilons[1], epsilons[0])):
                open_ways = successors[current[path]][ahead[path] > -np.inf]
                best[path] = open_ways[int(rng.random() * len(open_ways))]
        steps[t] = current = best
        if t % 32 == 0 and terminal[current].all():
            steps = steps[: t + 1]
            break
    return [path[: terminal[path].argmax() + 1] if terminal[path[-1]] else path for path in steps.T]

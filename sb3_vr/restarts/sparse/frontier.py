"""Rare cells where states do not recur: those at which a mixture, fitted to all cells, is thinnest.

A count would take each odd speed in a well-known place for a discovery.
"""

import numpy as np

from sb3_vr.restarts.mixture import fit_mixture
from sb3_vr.restarts.sparse.cells import Cells
from sb3_vr.restarts.sparse.world import World
from sb3_vr.restarts.starts import resample

COMPONENTS, FIT_ROWS, REFIT_STEPS = 16, 1000, 1024
# A cell counts for this many visits at most, so that the start does not take all the components.
MOST_VISITS = 5
# Draws come from this share of the cells, found among this many of the least visited.
THINNEST, CANDIDATES = 0.04, 2000
# A cell that restarts cannot leave stays thin, so beyond this many visits its count weighs against it.
DEAD_END = 100
_HALF_A_CELL_SQUARED = 0.25


def thin_cell(world: World, rng: np.random.Generator) -> int | None:
    usable = np.flatnonzero([start is not None for start in world.starts])
    if len(usable) < 1 / THINNEST:
        return world.rare_cell(rng)
    keys, visits = list(world.numbers), np.array(world.visits)
    if world.density is None or visits.sum() - world.density[1] >= REFIT_STEPS:
        counts = resample(np.minimum(visits, MOST_VISITS), min(FIT_ROWS, 2 * len(visits)), rng)
        components = min(COMPONENTS, len(visits) // 8)
        mixture = fit_mixture(Cells.places(keys)[counts > 0].astype(float), counts[counts > 0], components, rng)
        world.density, world.log_densities = (mixture, int(visits.sum())), np.zeros(0)
    usable = usable[np.argsort(visits[usable], kind="stable")[:CANDIDATES]]
    known = world.log_densities = np.append(world.log_densities, np.full(len(keys) - len(world.log_densities), np.nan))
    if new := usable[np.isnan(known[usable])].tolist():
        known[new] = world.density[0].log_density(Cells.places(keys[cell] for cell in new), _HALF_A_CELL_SQUARED)
    density = known[usable] + np.log(np.maximum(visits[usable] / DEAD_END, 1))
    return int(rng.choice(usable[np.argsort(density)[: int(THINNEST * len(usable))]]))

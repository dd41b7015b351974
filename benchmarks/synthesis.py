"""How the time and memory of one stitching pass grow, when each of its sizes in turn is ten times the usual.

python benchmarks/synthesis.py
"""

import time
import tracemalloc

import numpy as np

from sb3_vr.common.trajectory import Trajectory
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.stitcher import Stitcher

USUAL = {"transitions": 4096, "observation values": 400, "horizon": 1000, "neighbours": 6, "paths": 10}
_EPISODE_LENGTH, _FREEDOMS = 256, 4


def cost(transitions: int, values: int, horizon: int, neighbours: int, paths: int) -> np.ndarray:
    """Seconds and peak bytes, on random walks that come close to each other, as a simulator's episodes do."""
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(transitions // _EPISODE_LENGTH, _EPISODE_LENGTH + 1, _FREEDOMS)).cumsum(axis=1)
    states = (np.sin(walks / 4) @ rng.normal(size=(_FREEDOMS, values))).astype(np.float32)
    pool = [Trajectory(each, each[1:, :2], 1 + each[1:, 0] / 10, truncated=True) for each in states]
    stitcher = Stitcher(ImitationSettings(threshold=values**0.5 / 3, n_neighbours=neighbours, n_elites=paths), rng)
    times = []
    for traced in (False, False, False, True):
        if traced:
            tracemalloc.start()
        began = time.process_time()
        assert stitcher.stitch(pool, np.copy, horizon, pool[0], 0.0, False)
        times.append(time.process_time() - began)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([min(times), peak])


if __name__ == "__main__":
    usual = cost(*USUAL.values())
    print(f"Usually {usual[0]:.2f} s and {usual[1] / 1e6:.0f} MB.\n\n| Ten times the | Time | Memory |\n|---|---|---|")
    for name, size in USUAL.items():
        seconds, memory = cost(*(USUAL | {name: 10 * size}).values()) / usual
        print(f"| {size:,} {name} | {seconds:.1f}x | {memory:.1f}x |", flush=True)

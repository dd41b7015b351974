"""Run jobs as Ray tasks. Settings go out and files come back through Ray, so the nodes need no shared disk."""

import logging
import signal
import socket
import sys
import sysconfig
import time
from collections import deque
from collections.abc import Generator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sb3_vr.compare.jobs import Job, News, Outcome
from sb3_vr.compare.study import StudyError

try:
    import ray
    from ray.exceptions import RayError, RaySystemError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError as error:
    raise StudyError("--ray needs the 'ray' extra. In the sb3_vr checkout, run: pip install '.[zoo,ray]'") from error

# Long enough for an autoscaler to bring a node up.
NODE_WAIT_SECONDS = 600
# Tasks that Ray holds at a time: enough to fill a large cluster, and few enough to look through twice a second.
_WINDOW = 2_000


class _Board:
    """An actor on which tasks post their progress."""

    def __init__(self) -> None:
        self._shares: dict[int, float] = {}

    def post(self, index: int, share: float) -> None:
        self._shares[index] = share

    def take(self) -> dict[int, float]:
        shares, self._shares = self._shares, {}
        return shares


def _task(job: Job, index: int, board: Any) -> Outcome:
    from sb3_vr.compare import training

    return training.run(job, lambda share: board.post.remote(index, share))


def _own_modules(names: list[str]) -> list[str]:
    """The files of the user's modules that are not installed, and so would be missing on other nodes."""
    libraries = [Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "platlib")]
    modules: list[Any] = [sys.modules[name] for name in {name.partition(".")[0] for name in names} - {"sb3_vr"}]
    paths = [Path(next(iter(getattr(module, "__path__", [module.__file__])))).resolve() for module in modules]
    return sorted(str(path) for path in paths if not any(map(path.is_relative_to, libraries)))


def _connect(address: str, modules: list[str]) -> None:
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        # Ray itself tries a wrong address for many minutes.
        if (place := urlsplit(address if "://" in address else f"//{address}")).port:
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        runtime_env = {"py_modules": modules} if modules else None
        ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise StudyError(f"Cannot use the Ray cluster at {address!r}: {error}") from error
    signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler would exit while a run is being stored


class _NodeWatch:
    """Ray would wait for ever for a node that can hold a task. This says so, and gives up in the end."""

    def __init__(self, cpus: int, gpus: float) -> None:
        self._request = {"CPU": cpus, "GPU": gpus}
        self._waiting_since: float | None = None
        self._next_look = 0.0

    def look(self) -> None:
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + 2
        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if any(all(offer.get(kind, 0) >= amount for kind, amount in self._request.items()) for offer in offers):
            self._waiting_since = None
            return
        lack = "No node has the {CPU} CPUs and {GPU:g} GPUs that a run asks for".format(**self._request)
        if self._waiting_since is None:
            self._waiting_since = now
            print(f"{lack}. Waiting up to {NODE_WAIT_SECONDS} s for one to join.", file=sys.stderr)
        elif now - self._waiting_since > NODE_WAIT_SECONDS:
            raise StudyError(f"{lack}. Add a node, or lower --cpus or --gpus; the same command continues.")


def run_on_ray(jobs: list[Job], address: str, workers: int | None, gpus: float, retries: int) -> Generator[News]:
    """Yield news about twice a second. Closing the generator disconnects, and Ray then ends our tasks.

    :param workers: the most runs at a time, or None for as many as the cluster holds
    :param retries: how often Ray starts a run again whose worker or node died
    """
    _connect(address, _own_modules(jobs[0].recipe.gym_packages))
    try:
        yield from _feed(jobs, workers or _WINDOW, gpus, retries)
    except (RayError, ConnectionError) as error:
        raise StudyError(f"Lost the Ray cluster: {error}. The same command continues.") from error
    finally:
        ray.shutdown()


def _feed(jobs: list[Job], at_once: int, gpus: float, retries: int) -> Generator[News]:
    cpus = jobs[0].threads
    beside_us = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    board: Any = ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy=beside_us)(_Board).remote()
    # One call for each worker process, so that no run inherits another's state or GPU memory.
    task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=retries, max_calls=1)(_task)
    waiting, watch, shares = deque(enumerate(jobs)), _NodeWatch(cpus, gpus), board.take.remote()
    running: dict[Any, int] = {}
    while waiting or running:
        while waiting and len(running) < at_once:
            index, job = waiting.popleft()
            running[task.remote(job, index, board)] = index
        watch.look()
        news: News = {}
        ray.wait(list(running), timeout=0.5)
        for reference in ray.wait([*running, shares], num_returns=len(running) + 1, timeout=0)[0]:
            if reference == shares:
                # Progress is only for show, and a post can arrive after its run has ended.
                posts, active = _fetch(reference), set(running.values())
                if isinstance(posts, dict):
                    news |= {index: share for index, share in posts.items() if index in active}
                shares = board.take.remote()
            else:
                news[running.pop(reference)] = _fetch(reference)
        yield news


def _fetch(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RaySystemError:
        raise
    except RayError as error:
        cause = getattr(error, "cause", None) or error
        return Outcome(error=f"{type(cause).__name__}: {cause}\n\n{error}")

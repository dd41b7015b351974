"""Run jobs on this machine, each in a process of its own, so that a crash takes no other run with it."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections import Counter, deque
from collections.abc import Generator
from multiprocessing import connection
from typing import Any

import cloudpickle

from sb3_vr.compare.jobs import Job, News, Outcome
from sb3_vr.hosts import TORCH_COMPILER

_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")


def warm_up() -> None:
    """Start the process that workers are forked from. It imports torch once, while the study is being checked."""
    if _CAN_FORK:
        from multiprocessing import forkserver

        _CONTEXT.set_forkserver_preload(["sb3_vr.compare.training", "sb3_vr.zoo.registration", TORCH_COMPILER])
        forkserver.ensure_running()


def _die_with_the_command() -> None:
    command = multiprocessing.parent_process()
    assert command is not None
    command.join()
    os._exit(1)


def _work(pickled_job: bytes, pipe: connection.Connection, scratch: str) -> None:
    from sb3_vr.compare import training

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command to handle
    threading.Thread(target=_die_with_the_command, daemon=True).start()
    pipe.send(training.run(cloudpickle.loads(pickled_job), pipe.send, scratch))


def run_locally(jobs: list[Job], workers: int, retries: int) -> Generator[News]:
    """Yield news at least twice a second. Closing the generator kills the workers.

    :param retries: how often a run whose process died starts again
    """
    waiting, deaths = deque(range(len(jobs))), Counter[int]()
    running: dict[Any, tuple[int, Any]] = {}
    with tempfile.TemporaryDirectory(prefix="sb3-vr-", ignore_cleanup_errors=True) as scratch:
        try:
            while waiting or running:
                while waiting and len(running) < workers:
                    index = waiting.popleft()
                    ours, theirs = _CONTEXT.Pipe(duplex=False)
                    # Python configs can hold lambdas, which the standard pickle refuses.
                    process = _CONTEXT.Process(target=_work, args=(cloudpickle.dumps(jobs[index]), theirs, scratch))
                    process.start()
                    theirs.close()
                    running[ours] = index, process
                news: News = {}
                connection.wait(list(running), timeout=0.5)
                for pipe, (index, process) in list(running.items()):
                    # A dead worker's own children can hold its pipe open.
                    alive = process.is_alive()
                    try:
                        while pipe.poll():
                            news[index] = pipe.recv()
                    except EOFError, OSError:
                        alive = False
                    finished = isinstance(news.get(index), Outcome)
                    if alive and not finished:
                        continue
                    del running[pipe]
                    _end(pipe, process)
                    if not finished:
                        deaths[index] += 1
                        if deaths[index] <= retries:
                            waiting.appendleft(index)
                        else:
                            news[index] = Outcome(error=_cause_of_death(process.exitcode))
                yield news
        finally:
            for pipe, (_, process) in running.items():
                _end(pipe, process, patience=0)


def _end(pipe: connection.Connection, process: Any, patience: float = 1.0) -> None:
    process.join(patience)
    process.kill()
    process.join()
    pipe.close()


def _cause_of_death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"The worker died with exit code {exit_code}."
    hint = " If memory ran out, use fewer --workers." if exit_code == -9 else ""
    return f"The worker died of signal {-exit_code} ({signal.strsignal(-exit_code)}).{hint}"

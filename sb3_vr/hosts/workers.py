"""How a wrapper in a SubprocVecEnv worker learns what its parent process is doing, with no help from the parent.

A reset's info carries a :class:`Question`. Unpickling runs code in the parent, which there reads its own call stack.
The worker has just sent all that it had and is waiting, so a changed answer goes back over the same pipe at once.
"""

from multiprocessing.reduction import ForkingPickler
from typing import NamedTuple

from sb3_vr.hosts.call_stack import Callers, find_callers


class Purpose(NamedTuple):
    """What an env's steps are for."""

    learning: bool = False
    scoring: bool = False
    gamma: float | None = None

    @classmethod
    def of(cls, callers: Callers) -> Purpose:
        return cls(callers.learner is not None, callers.scoring, getattr(callers.learner, "gamma", None))


class Question:
    """It arrives as whether a learner is collecting.

    :param method: the wrapper's, which is called with the parent's :class:`Purpose`
    :param known: what the wrapper believes now
    """

    def __init__(self, method: str, known: Purpose) -> None:
        self.method, self.known = method, known


def _answer(method: str, known: Purpose) -> bool:
    callers = find_callers()
    purpose = Purpose.of(callers)
    if purpose != known and callers.connection is not None:
        callers.connection.send(("env_method", (method, (purpose,), {})))
        callers.connection.recv()
    return purpose.learning


ForkingPickler.register(Question, lambda question: (_answer, (question.method, question.known)))

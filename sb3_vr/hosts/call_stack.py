"""What is read from the call stack, since no host passes it on: who builds an optimizer, and who resets an env.

rl-zoo builds its training, evaluation and ``enjoy`` environments from one ``env_wrapper`` entry, and users hand one
environment to both ``learn`` and ``evaluate_policy``. No argument tells a wrapper which it serves, or what wraps it.
"""

import os
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

import gymnasium as gym

_SCORING_SCRIPTS = tuple(os.path.join("rl_zoo3", name) for name in ("enjoy.py", "record_video.py"))
_SB3_IN_PROCESS = os.path.join("vec_env", "dummy_vec_env.py")
_RLLIB_RUNNER = os.path.join("rllib", "env", "single_agent_env_runner.py")
_SB3_CALLBACKS = os.path.join("stable_baselines3", "common", "callbacks.py")
_SB3_WORKER = os.path.join("vec_env", "subproc_vec_env.py")


@dataclass
class Callers:
    outermost: Any  # the outermost wrapper that the call came through
    scoring: bool = False  # evaluate_policy, a callback, or one of the zoo's scripts that show a trained agent
    in_vec_env: bool = False  # one of SB3's VecEnvs
    in_vec_step: bool = False  # its step, in which a reset follows an episode's end
    in_worker: bool = False  # a SubprocVecEnv worker, whose parent's stack cannot be seen
    learner: object = None  # the SB3 algorithm that is collecting these steps
    asked_to_reset: bool = False  # in a worker: by the parent, and not because an episode has ended
    blind_scorer: str | None = None  # the fix, where the caller sums rewards and cannot be corrected
    connection: Any = None  # the pipe whose message is being read


def find_callers(env: gym.Env | None = None) -> Callers:
    """Walk out from the present call, as far as the first frame that settles what it is for."""
    callers = Callers(env)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        function, file = frame.f_code.co_name, frame.f_code.co_filename
        if file.endswith(_SB3_IN_PROCESS):
            callers.in_vec_env, callers.in_vec_step = True, function == "step_wait"
        elif env is not None and function in ("reset", "step"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, gym.Wrapper) and owner.unwrapped is env.unwrapped:
                callers.outermost = owner
            elif isinstance(owner, gym.vector.VectorWrapper) and type(owner).__name__ == "RecordEpisodeStatistics":
                callers.blind_scorer = "put gymnasium's RecordEpisodeStatistics on each env, not on the vector env"
        elif function == "recv" and file.endswith("connection.py"):
            callers.connection = callers.connection or frame.f_locals.get("self")
        elif function == "evaluate_policy" or file.endswith((*_SCORING_SCRIPTS, _SB3_CALLBACKS)):
            callers.scoring = True
            break
        elif function in ("collect_rollouts", "_setup_learn"):
            callers.learner = frame.f_locals.get("self")
            break
        elif function == "_worker" and file.endswith(_SB3_WORKER):
            callers.in_vec_env = callers.in_worker = True
            callers.asked_to_reset = frame.f_locals.get("cmd") == "reset"
            callers.in_vec_step = frame.f_locals.get("cmd") == "step"
            break
        elif file.endswith(_RLLIB_RUNNER) and "self" in frame.f_locals:
            if not hasattr(frame.f_locals["self"], "_restarts"):
                callers.blind_scorer = "set config.env_runners(env_runner_cls=sb3_vr.rllib.TrueScoreEnvRunner)"
            break
        frame = frame.f_back
    return callers


def model_being_built(model_class: type, network_class: type) -> tuple[Any, object]:
    """The model whose set-up is running, or None, and its outermost network, which it does not hold yet."""
    frame: FrameType | None = sys._getframe(1)
    network = None
    while frame is not None:
        if frame.f_code.co_name in ("__init__", "_setup_model"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, model_class):
                return owner, network
            if isinstance(owner, network_class):
                network = owner
        frame = frame.f_back
    return None, None


def caller_is_sb3() -> bool:
    """Whether Stable-Baselines3's own code called the function that asks."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("stable_baselines3.")


def calling_object() -> object:
    """The object whose method called the function that asks."""
    return sys._getframe(2).f_locals.get("self")

"""Who is resetting an environment, read from the call stack.

rl-zoo builds its training, evaluation and ``enjoy`` environments from one ``env_wrapper`` entry, and users hand one
environment to both ``learn`` and ``evaluate_policy``. No argument tells a wrapper which it serves, or what wraps it.
"""

import os
import sys
from dataclasses import dataclass
from types import FrameType

import gymnasium as gym

_SCORING_SCRIPTS = tuple(os.path.join("rl_zoo3", name) for name in ("enjoy.py", "record_video.py"))
_SB3_IN_PROCESS = os.path.join("vec_env", "dummy_vec_env.py")
_RLLIB_RUNNER = os.path.join("rllib", "env", "single_agent_env_runner.py")
_SB3_WORKER = os.path.join("vec_env", "subproc_vec_env.py")


@dataclass
class Callers:
    outermost: gym.Env  # the outermost wrapper that the call came through
    scoring: bool = False  # evaluate_policy or one of the zoo's scripts that show a trained agent
    in_vec_env: bool = False  # one of SB3's VecEnvs
    in_worker: bool = False  # a SubprocVecEnv worker, whose parent's stack cannot be seen
    learner: object = None  # the SB3 algorithm that is collecting these steps


def find_callers(env: gym.Env) -> Callers:
    """Walk out from the present call, as far as the first frame that settles what it is for."""
    callers = Callers(env)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        function, file = frame.f_code.co_name, frame.f_code.co_filename
        if file.endswith(_SB3_IN_PROCESS):
            callers.in_vec_env = True
        elif function in ("reset", "step"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, gym.Wrapper) and owner.unwrapped is env.unwrapped:
                callers.outermost = owner
        elif function == "evaluate_policy" or file.endswith(_SCORING_SCRIPTS):
            callers.scoring = True
            break
        elif function in ("collect_rollouts", "_setup_learn"):
            callers.learner = frame.f_locals.get("self")
            break
        elif function == "_worker" and file.endswith(_SB3_WORKER):
            callers.in_vec_env = callers.in_worker = True
            break
        elif file.endswith(_RLLIB_RUNNER) and "self" in frame.f_locals:
            if not hasattr(frame.f_locals["self"], "_restarts"):
                raise RuntimeError(
                    "RLlib's own env runner would score restarted episodes and masked rewards: set "
                    "config.env_runners(env_runner_cls=sb3_vr.rllib.TrueScoreEnvRunner)."
                )
            break
        frame = frame.f_back
    return callers

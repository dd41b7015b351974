"""The ``sb3-vr`` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sb3_vr import __version__
from sb3_vr.zoo import CONFIGS, register

_COMMANDS = {
    "train": "train through rl-zoo, with its flags",
    "enjoy": "replay a trained agent through rl-zoo, with its flags",
    "compare": "train several arms over several seeds, and report which did better",
    "report": "rebuild a comparison's report",
    "configs": "print the folder of the shipped rl-zoo configs",
}


def _missing_extra(env_id: str) -> str | None:
    """The extra that ``env_id`` needs, if it is not installed."""
    import gymnasium as gym

    entry_point = str(gym.registry[env_id].entry_point) if env_id in gym.registry else ""
    needs = [
        (env_id.startswith("MinAtar/"), "minatar", "atari"),
        (env_id.startswith("ALE/") or "NoFrameskip-" in env_id, "ale_py", "atari"),
        (".mujoco." in entry_point, "mujoco", "mujoco"),
    ]
    return next((extra for applies, module, extra in needs if applies and not find_spec(module)), None)


def _run_zoo(command: str, argv: list[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--env", default="")
    env_id = parser.parse_known_args(argv)[0].env
    if extra := _missing_extra(env_id):
        raise ModuleNotFoundError(
            f"{env_id} needs the {extra!r} extra. In the sb3_vr checkout, run: pip install '.[{extra}]'"
        )
    if command == "enjoy" and not any(word.startswith(("-f", "--f")) for word in argv):
        argv = [*argv, "-f", "logs"]  # where train saves; the zoo's default is its own pretrained agents
    # As under ``python -m rl_zoo3.train``, so that --gym-packages and wrappers find the user's modules.
    sys.path.append(os.getcwd())
    script: Any = import_module(f"rl_zoo3.{command}")
    saved, sys.argv = sys.argv, [f"sb3-vr {command}", *argv]
    try:
        getattr(script, command)()
    finally:
        sys.argv = saved


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="sb3-vr",
        epilog="\n".join(f"  {name:9}{summary}" for name, summary in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=_COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see sb3-vr COMMAND --help")
    args = parser.parse_args(argv)
    try:
        if args.command == "configs":
            print(CONFIGS)
        elif args.command in ("train", "enjoy"):
            register()
            _run_zoo(args.command, args.arguments)
        else:
            from sb3_vr.compare import cli

            return getattr(cli, args.command)(args.arguments)
    except ModuleNotFoundError as error:
        hint = (
            "" if "pip install" in str(error) else ". If it is one of ours, run in the checkout: pip install '.[zoo]'"
        )
        print(f"sb3-vr: {error}{hint}", file=sys.stderr)
        return 2
    return 0

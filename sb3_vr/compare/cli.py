"""The commands ``sb3-vr compare`` and ``sb3-vr report``."""

import argparse
import errno
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from sb3_vr.common import checks
from sb3_vr.compare.folder import StudyFolder
from sb3_vr.compare.packing import unpack
from sb3_vr.compare.study import Study, StudyError, as_list, parse_study, read_study_file

FAILED, REFUSED, INTERRUPTED = 1, 2, 130
_CONTINUE = "Finished runs are kept, and the same command continues."


def _compare_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sb3-vr compare",
        description="Train several arms over several seeds through rl-zoo, and report which is better. "
        "The same command continues a study that was stopped.",
    )
    parser.add_argument("study", nargs="?", type=Path, help="a YAML study file; the flags below override its keys")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="the study's folder")
    add = parser.add_argument_group("what to compare").add_argument
    add("--algo", nargs="+", help="algorithms; with a study file, those of its arms to train")
    add("--env", nargs="+", help="env ids; with a study file, those of its envs to train on")
    add("--seeds", metavar="COUNT", help="seeds for each arm and env (default: 5, the fewest that get a verdict)")
    add("--first-seed", metavar="SEED", help="seeds count up from this one (default: 0)")
    add("-n", "--n-timesteps", metavar="STEPS", help="steps for every run (default: each config's n_timesteps)")
    add("--baseline", metavar="ARM", help="the arm to compare with (default: the first stock algorithm)")
    add("-conf", "--conf-file", metavar="CONFIG", help="a zoo config for the arms that name none")
    add("--gym-packages", nargs="+", metavar="MODULE", help="modules that register your own envs")
    add("--eval-points", metavar="COUNT", help="evaluations along each run (default: 20)")
    add("--eval-episodes", metavar="COUNT", help="episodes in each of them (default: 5)")
    add("--final-episodes", metavar="COUNT", help="episodes in the last one (default: 20)")
    add = parser.add_argument_group("where to run").add_argument
    add("-j", "--workers", metavar="COUNT", help="runs at a time (default: as many as the cores allow)")
    add("--cpus", default=1, metavar="COUNT", help="cores, and torch threads, for each run (default: 1)")
    add("--device", help="torch device (default: cpu, or cuda with --gpus)")
    add("--retries", default=2, metavar="COUNT", help="new starts for a run whose worker or node died (default: 2)")
    add("--ray", metavar="ADDRESS", help="run as tasks on this Ray cluster, such as auto or HOST:6379")
    add("--gpus", default=0, metavar="SHARE", help="GPUs that each Ray task asks for, such as 1 or 0.25 (default: 0)")
    return parser


def _study(args: argparse.Namespace) -> Study:
    raw: dict[str, Any] = read_study_file(args.study) if args.study else {"arms": args.algo, "envs": args.env}
    for key in ("seeds", "first_seed", "baseline"):
        if getattr(args, key) is not None:
            raw[key] = getattr(args, key)
    raw["gym_packages"] = as_list(raw.get("gym_packages")) + as_list(args.gym_packages)
    flags = {"points": args.eval_points, "episodes": args.eval_episodes, "final_episodes": args.final_episodes}
    if isinstance(evaluation := raw.get("evaluation") or {}, dict):
        raw["evaluation"] = evaluation | {key: value for key, value in flags.items() if value is not None}
    study = parse_study(raw)
    steps = {} if args.n_timesteps is None else {"n_timesteps": _checked(checks.integer, "-n", args.n_timesteps)}
    tasks = {}
    for env in args.env or study.tasks:
        task, arms = study.tasks[_checked(checks.choice, "--env", env, study.tasks)], {}
        for name in args.algo or task.arms:
            arm = task.arms[_checked(checks.choice, "--algo", name, task.arms)]
            beside_study = args.study.parent / arm.config if args.study and arm.config else None
            config = str(beside_study) if beside_study and beside_study.is_file() else arm.config or args.conf_file
            arms[name] = replace(arm, config=config, hyperparams=arm.hyperparams | steps)
        tasks[env] = replace(task, arms=arms)
    return replace(study, tasks=tasks)


def _checked(check: Callable[..., Any], flag: str, *arguments: Any) -> Any:
    try:
        return check(flag, *arguments)
    except ValueError as error:
        raise StudyError(str(error)) from error


def _compare(args: argparse.Namespace, console: Console) -> int:
    study, folder = _study(args), StudyFolder(args.output)
    cpus, gpus = _checked(checks.integer, "--cpus", args.cpus), _checked(checks.number, "--gpus", args.gpus)
    retries = _checked(checks.integer, "--retries", args.retries, 0)
    workers = None if args.workers is None else _checked(checks.integer, "--workers", args.workers)
    device = args.device or ("cuda" if gpus else "cpu")
    # The user's modules may lie beside the study file or in the working folder, as under ``python -m``.
    sys.path += [os.getcwd(), *([str(args.study.resolve().parent)] if args.study else [])]
    if args.ray in ("", "local"):  # Ray would start a cluster of its own
        raise StudyError("--ray needs the address of a running cluster. To train on this machine, leave it out.")
    if args.ray:
        from sb3_vr.compare import cluster

        backend = partial(cluster.run_on_ray, address=args.ray, workers=workers, gpus=gpus, retries=retries)
    elif gpus:
        raise StudyError("--gpus is a request to a Ray cluster. For this machine's GPU, give --device cuda.")
    else:
        from joblib import cpu_count  # knows a container's limit

        from sb3_vr.compare import local

        local.warm_up()
        backend = partial(local.run_locally, workers=workers or max(cpu_count() // cpus, 1), retries=retries)
    _check_device(device, here=not args.ray)
    from sb3_vr.compare.reporting import write_report
    from sb3_vr.compare.runner import run_study

    failures = run_study(study, folder, backend, console, device, cpus)
    write_report(folder, console)
    return FAILED if failures else 0


def _check_device(device: str, here: bool) -> None:
    import torch

    try:
        kind = "cpu" if device == "auto" else torch.device(device).type
    except RuntimeError as error:
        raise StudyError(f"--device {device!r} is not valid: give cpu, cuda, cuda:N or auto.") from error
    if here and kind == "cuda" and not torch.cuda.is_available():
        raise StudyError("torch finds no CUDA device on this machine. Leave --device out to train on the CPU.")


def _report(args: argparse.Namespace, console: Console) -> int:
    from sb3_vr.compare.reporting import write_report

    share = None if args.final_share is None else _checked(checks.number, "--final-share", args.final_share, 0, 1)
    folder = StudyFolder(args.folder)
    if args.folder.is_file():
        folder = unpack(args.folder, args.output or Path("runs", args.folder.stem))
    write_report(folder, console, args.baseline, share, args.output)
    return 0


def _guarded(command: Callable[[argparse.Namespace, Console], int], args: argparse.Namespace) -> int:
    """Give each expected way of stopping a message and an exit code."""
    # Names are the user's own text, so rich must not read them as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    try:
        return command(args, console)
    except StudyError as error:
        message, code = f"error: {error}", REFUSED
    except OSError as error:
        advice = f" Free some space. {_CONTINUE}" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        message, code = f"error: {error}.{advice}", FAILED
    except KeyboardInterrupt:
        message, code = f"Stopped. {_CONTINUE} 'sb3-vr report FOLDER' shows what is there so far.", INTERRUPTED
    print(message, file=sys.stderr)
    return code


def compare(argv: list[str]) -> int:
    """Train what a study still lacks, and write its report. Returns the exit code."""
    return _guarded(_compare, _compare_parser().parse_args(argv))


def report(argv: list[str]) -> int:
    """Rebuild a study's report from the runs that have finished. Returns the exit code."""
    parser = argparse.ArgumentParser(
        prog="sb3-vr report", description="Rebuild the report of a study, finished or not."
    )
    add = parser.add_argument
    add("folder", type=Path, help="the study's folder, or its runs.jsonl, from which runs/NAME or -o is made")
    add("--baseline", metavar="ARM", help="compare with this arm, and not with the study's baseline")
    add("--final-share", metavar="SHARE", help="take as final score the mean over this last share of each curve")
    add("-o", "--output", type=Path, metavar="FOLDER", help="write the report here (default: the study's folder)")
    return _guarded(_report, parser.parse_args(argv))

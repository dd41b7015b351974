"""Steps per second, start-up and peak memory: sb3_vr beside stock SB3, SBX and the env alone, on the same work.
Also the features' shares of a run, and the time to reach a score.

    python benchmarks/speed.py [WORD ...]     # time the works whose names hold these words, and rebuild the tables
    python benchmarks/speed.py --rounds 0     # only rebuild the tables of docs/speed.md

Each arm runs in a fresh process on one core, in turn. A ratio is the median over rounds of those within a round.
Start-up is the imports, the model and a first short run, which includes any compilation. SBX needs the
``bench`` extra.
"""

import argparse
import json
import math
import os
import re
import resource
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from speed_features import COSTS, GOAL_ARMS, GOALS, share_of_run, time_to_score
from speed_works import ARMS, WORKS, Work, build, make_env

RAW = Path(__file__).parent / "results" / "speed.json"
PAGE = Path(__file__).parents[1] / "docs" / "speed.md"

Round = dict[str, dict[str, float]]  # by arm


def env_rate(work: Work) -> float:
    """Under random actions, with the same wrappers."""
    import numpy as np

    env = make_env(work)
    env.reset()
    actions = np.array(
        [[env.action_space.sample() for _ in range(work.n_envs)] for _ in range(work.steps // work.n_envs)]
    )
    began = time.process_time()
    for action in actions:
        env.step(action)
    return len(actions) * work.n_envs / (time.process_time() - began)


def measure(work: Work, arm: str) -> dict[str, float]:
    if arm == "Env alone":
        return {"rate": env_rate(work)}
    model = build(work, arm).learn(work.warm_up)
    warm, done = time.process_time(), model.num_timesteps
    model.learn(work.steps, reset_num_timesteps=False)
    rate = (model.num_timesteps - done) / (time.process_time() - warm)
    return {"rate": rate, "start_up": warm, "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def arms_of(name: str) -> list[str]:
    if name in COSTS:
        return list(COSTS[name].arms)
    arms, has_sbx = (GOAL_ARMS, True) if name in GOALS else (ARMS[WORKS[name].algorithm], WORKS[name].sbx)
    return [arm for arm in arms if arm != "SBX" or (has_sbx and find_spec("sbx"))]


def one_round(name: str, seed: int) -> Round:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    results = {}
    for arm in arms_of(name):
        command = [sys.executable, __file__, name, "--arm", arm, "--seed", str(seed)]
        output = subprocess.check_output(command, env=environment, text=True)
        results[arm] = {key: float(f"{value:.4g}") for key, value in json.loads(output.splitlines()[-1]).items()}
    return results


def ratio(rounds: list[Round], arm: str, figure: str = "rate") -> str:
    return f"{median(each[arm][figure] / each['SB3'][figure] for each in rounds):.2f}x" if arm in rounds[0] else ""


def cost_rows(raw: dict[str, list[Round]]) -> list[list[str]]:
    def cell(rounds: list[Round], arm: str) -> str:
        return f"{median(each[arm]['share'] for each in rounds):.0%}" if arm in rounds[0] else ""

    rows = [
        [name, str(len(raw[name])), cell(raw[name], "PPO"), cell(raw[name], "STILE")] for name in COSTS if name in raw
    ]
    return [["Feature and env", "Rounds", "Of a PPO run", "Of a STILE run"], *rows]


def goal_rows(raw: dict[str, list[Round]]) -> list[list[str]]:
    def cell(rounds: list[Round], arm: str) -> str:
        times = [each[arm]["seconds"] if each[arm]["reached"] else math.inf for each in rounds if arm in each]
        return f"{median(times):.0f} s [{min(times):.0f}, {max(times):.0f}]".replace("inf", "never") if times else ""

    rows = [[name, str(len(raw[name])), *(cell(raw[name], arm) for arm in GOAL_ARMS)] for name in GOALS if name in raw]
    return [["Goal", "Seeds", *GOAL_ARMS], *rows]


def rate_rows(raw: dict[str, list[Round]], algorithm: str) -> list[list[str]]:
    arms = ARMS[algorithm][1:]
    rows = [["Work", "Rounds", "SB3, steps/s", *arms, "Start-up", "Memory"]]
    for name, work in WORKS.items():
        if name in raw and work.algorithm.endswith(algorithm):
            rounds, stock = raw[name], f"{median(each['SB3']['rate'] for each in raw[name]):,.0f}"
            costs = [ratio(rounds, arms[-2], figure) for figure in ("start_up", "memory")]
            rows.append([name, str(len(rounds)), stock, *(ratio(rounds, arm) for arm in arms), *costs])
    return rows


def table(raw: dict[str, list[Round]], kind: str) -> str:
    header, *rows = cost_rows(raw) if kind == "costs" else goal_rows(raw) if kind == "goals" else rate_rows(raw, kind)
    if not rows:
        return "Not measured."
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--arm", help="measure this arm alone, in this process")
    parser.add_argument("--seed", type=int, default=0, help="of that arm, where it has a goal")
    args = parser.parse_args()
    if args.arm:
        if hasattr(os, "sched_setaffinity"):  # JAX takes every core that it may
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        [name] = args.words
        if name in COSTS:
            figures = share_of_run(COSTS[name], args.arm)
        else:
            figures = (
                time_to_score(GOALS[name], args.arm, args.seed) if name in GOALS else measure(WORKS[name], args.arm)
            )
        print(json.dumps(figures))
        return
    raw = json.loads(RAW.read_text()) if RAW.exists() else {}
    for name in (*WORKS, *COSTS, *GOALS):
        if args.rounds and any(word in name for word in args.words):
            raw[name] = [one_round(name, seed) for seed in range(1, args.rounds + 1)]
            RAW.write_text(json.dumps(raw, indent=1) + "\n")
    block = re.compile(r"(<!-- speed (\w+) -->).*?(<!-- end -->)", re.S)
    PAGE.write_text(block.sub(lambda found: f"{found[1]}\n\n{table(raw, found[2])}\n\n{found[3]}", PAGE.read_text()))


if __name__ == "__main__":
    main()

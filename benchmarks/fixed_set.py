"""SVRGAdam against Adam in equal time, on fixed sets that are passed over many times.

    python benchmarks/fixed_set.py

The rows are LunarLander's, under gymnasium's heuristic with a fifth of its actions random. Each optimizer gets the same
grid of minibatches, step sizes and schedules on one seed, and its best by training loss is run on five others.
"""

import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic
from torch import Tensor, nn

from sb3_vr import SVRGAdam

ROWS, SECONDS, TUNING_SEED, SEEDS = 8192, 1.5, 100, range(1, 6)
GRID = list(itertools.product((64, 512, 2048), (3e-3, 3e-2), ("constant", "falling")))
RESULTS = Path(__file__).parent / "results" / "fixed-set.json"


class Rows(NamedTuple):
    observations: Tensor
    advice: Tensor
    actions: Tensor
    returns: Tensor


def collect() -> tuple[Rows, Rows]:
    """For training, and held out."""
    env, rng, steps = gym.make("LunarLander-v3"), np.random.default_rng(0), []
    observation = env.reset(seed=0)[0]
    for _ in range(2 * ROWS):
        advice = heuristic(env, observation)
        action = advice if rng.random() > 0.2 else int(rng.integers(4))
        following, reward, terminated, truncated, _ = env.step(action)
        steps.append([observation, advice, action, reward, terminated or truncated])
        observation = env.reset()[0] if terminated or truncated else following
    for step, later in zip(steps[-2::-1], steps[::-1], strict=False):
        step[3] += 0.95 * later[3] * (not step[4])
    observations, advice, actions, returns, _ = (torch.tensor(np.array(column)) for column in zip(*steps, strict=True))
    standard = [((each - each.mean(0)) / each.std(0)).float() for each in (observations, returns)]
    halves = (each.split(ROWS) for each in (standard[0], advice, actions, standard[1]))
    training, held_out = itertools.starmap(Rows, zip(*halves, strict=True))
    return training, held_out


def cloning_loss(net: nn.Module, rows: Rows) -> Tensor:
    return nn.functional.cross_entropy(net(rows.observations), rows.advice)


def value_loss(net: nn.Module, rows: Rows) -> Tensor:
    return nn.functional.mse_loss(net(rows.observations).gather(1, rows.actions[:, None])[:, 0], rows.returns)


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))


PROBLEMS: dict[str, tuple[Callable[[], nn.Module], Callable[[nn.Module, Rows], Tensor]]] = {
    "Cloning, 64x64": (perceptron, cloning_loss),
    "Fitted Q, 64x64": (perceptron, value_loss),
    "Cloning, linear": (lambda: nn.Linear(8, 4), cloning_loss),
}


def train(problem: str, kind: type, choice: tuple[int, float, str], seed: int, data: tuple[Rows, Rows]) -> list[float]:
    """The final losses on both sets."""
    torch.manual_seed(seed)
    (make, loss_of), (batch_size, rate, schedule) = PROBLEMS[problem], choice
    net = make()
    optimizer, began = kind(net.parameters(), lr=rate), time.process_time()

    def closure_on(rows: Rows) -> Callable[[], Tensor]:
        def closure() -> Tensor:
            optimizer.zero_grad()
            (loss := loss_of(net, rows)).backward()
            return loss

        return closure

    while True:
        if kind is SVRGAdam:
            optimizer.snapshot(closure_on(data[0]))
        for indices in torch.randperm(ROWS).split(batch_size):
            if (left := 1 - (time.process_time() - began) / SECONDS) <= 0:
                return [loss_of(net, rows).item() for rows in data]
            optimizer.param_groups[0]["lr"] = rate * (left if schedule == "falling" else 1)
            optimizer.step(closure_on(Rows(*(column[indices] for column in data[0]))))


def main() -> None:
    torch.set_num_threads(1)
    data, results = collect(), []
    print(
        "| Problem | Optimizer | Minibatch, step size, schedule | Training loss | Held-out loss |\n" + "|---" * 5 + "|"
    )
    for problem, kind in itertools.product(PROBLEMS, (torch.optim.Adam, SVRGAdam)):
        tuning = [train(problem, kind, choice, TUNING_SEED, data)[0] for choice in GRID]
        best = GRID[int(np.nanargmin(tuning))]
        losses = [train(problem, kind, best, seed, data) for seed in SEEDS]
        results.append(
            {"problem": problem, "optimizer": kind.__name__, "tuning": tuning, "best": best, "losses": losses}
        )
        figures = (f"{np.median(each):.3g} [{min(each):.3g}, {max(each):.3g}]" for each in zip(*losses, strict=True))
        print(f"| {problem} | {kind.__name__} | {', '.join(map(str, best))} | {' | '.join(figures)} |", flush=True)
    RESULTS.write_text(json.dumps({"grid": GRID, "seconds": SECONDS, "results": results}) + "\n")


if __name__ == "__main__":
    main()

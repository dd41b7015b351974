"""Steps per second, start-up and peak memory: sb3_vr beside stock SB3 and SBX, on the same work.

    python benchmarks/speed.py [WORK ...]

Each arm runs in a fresh process on one core, in turn, and the best of several rounds counts. Start-up is the imports,
the model and a first short run, which includes any compilation. SBX's column needs the ``bench`` extra.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple


class Work(NamedTuple):
    algorithm: str
    env: str
    warm_up: int
    steps: int
    settings: dict[str, Any]
    n_envs: int = 1


def net(*widths: int) -> dict[str, Any]:
    return {"policy_kwargs": {"net_arch": list(widths)}}


DQN = {"buffer_size": 20_000, "learning_starts": 1000, "exploration_fraction": 0.01, "learning_rate": 1e-4}
ACROBOT = DQN | {"batch_size": 128, "gradient_steps": -1, "target_update_interval": 250} | net(256, 256)
WORKS = {
    "dqn-cartpole": Work("DQN", "CartPole-v1", 2000, 12_000, DQN | net(64, 64)),
    "dqn-acrobot": Work("DQN", "Acrobot-v1", 1200, 2000, ACROBOT),
    "dqn-minatar": Work("DQN", "MinAtar/Breakout-v1", 2000, 6000, DQN | {"target_update_interval": 1000}),
    "dqn-wide": Work("DQN", "CartPole-v1", 1100, 600, DQN | {"batch_size": 256} | net(1024, 1024)),
    "dqn-64-envs": Work("DQN", "CartPole-v1", 2560, 40_960, DQN | {"gradient_steps": 16} | net(64, 64), 64),
    "dqn-atari": Work("DQN", "PongNoFrameskip-v4", 1100, 600, DQN | {"buffer_size": 2000}),
    **{
        f"ppo-{name.lower()}-{n_envs}": Work("PPO", f"{name}-v5", 8192, 8192, {"n_steps": 2048 // n_envs}, n_envs)
        for name in ("Hopper", "HalfCheetah", "Ant")
        for n_envs in (1, 8)
    },
    "ppo-wide": Work("PPO", "Hopper-v5", 8192, 8192, net(256, 256)),
    "ppo-64-envs": Work("PPO", "Hopper-v5", 8192, 8192, {"n_steps": 32}, 64),
}
ARMS = {"DQN": ["SB3", "SBX", "Adam", "Double Q", "SVRG"], "PPO": ["SB3", "SBX", "STILE"]}


def build(work: Work, arm: str) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    settings, policy = dict(work.settings), "MlpPolicy"
    if "NoFrameskip" in work.env:
        import_module("ale_py")
        env, policy = VecFrameStack(make_atari_env(work.env), 4), "CnnPolicy"
    elif work.env.startswith("MinAtar"):
        import_module("minatar.gym").register_envs()
        env = make_vec_env(work.env)
        settings["policy_kwargs"] = {"features_extractor_class": import_module("sb3_vr").MinAtarCNN, "net_arch": []}
    else:
        env = make_vec_env(work.env, work.n_envs)
    if work.algorithm == "PPO":
        env = VecNormalize(env)
        if arm == "SBX":  # its defaults differ from SB3's
            settings["policy_kwargs"] = {"net_arch": [64, 64]} | settings.get("policy_kwargs", {})
    if arm in ("SB3", "SBX"):
        cls = getattr(import_module("sbx" if arm == "SBX" else "stable_baselines3"), work.algorithm)
    else:
        cls = getattr(import_module("sb3_vr"), "STILE" if arm == "STILE" else "SVRDQN")
        settings |= {} if arm == "STILE" else {"defaults": "dqn"}
    if arm in ("Adam", "Double Q"):
        settings |= {"optimizer_class": "torch.optim.Adam", "double_q": arm == "Double Q"}
    return cls(policy, env, seed=0, device="cpu", **settings)


def measure(work: Work, arm: str) -> dict[str, float]:
    began = time.perf_counter()
    model = build(work, arm).learn(work.warm_up)
    warm, done = time.perf_counter(), model.num_timesteps
    model.learn(work.steps, reset_num_timesteps=False)
    return {
        "rate": (model.num_timesteps - done) / (time.perf_counter() - warm),
        "start_up": warm - began,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    }


def in_fresh_process(*arguments: str) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True
    ).stdout


def compare(name: str, rounds: int) -> None:
    work = WORKS[name]
    # SBX has neither of these convolutional networks.
    has_sbx = find_spec("sbx") and name not in ("dqn-minatar", "dqn-atari")
    arms = [arm for arm in ARMS[work.algorithm] if arm != "SBX" or has_sbx]
    runs: dict[str, list[dict[str, float]]] = {arm: [] for arm in arms}
    for _ in range(rounds):
        for arm in arms:
            runs[arm].append(json.loads(in_fresh_process(__file__, name, "--arm", arm).splitlines()[-1]))
    best = {arm: max(results, key=lambda result: result["rate"]) for arm, results in runs.items()}
    for arm, result in best.items():
        against_sbx = f"{result['rate'] / best['SBX']['rate']:.2f}" if has_sbx else ""
        print(
            f"| {name} | {arm} | {result['rate']:,.0f} | {result['rate'] / best['SB3']['rate']:.2f} | {against_sbx} "
            f"| {result['start_up']:.1f} | {result['memory'] / best['SB3']['memory']:.2f} |",
            flush=True,
        )


def import_cost() -> float:
    script = (
        "import time, stable_baselines3; began = time.perf_counter(); "
        "from sb3_vr import STILE, SVRDQN, SVRGAdam, VisitedStateReset; print(time.perf_counter() - began)"
    )
    return min(float(in_fresh_process("-c", script)) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", help=f"default: {' '.join(WORKS)}")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--arm", help="measure this arm alone, in this process")
    args = parser.parse_args()
    if args.arm:
        if hasattr(os, "sched_setaffinity"):  # JAX takes every core that it may
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(json.dumps(measure(WORKS[args.works[0]], args.arm)))
        return
    print("| Work | Arm | Steps/s | Over SB3 | Over SBX | Start-up, s | Peak memory over SB3 |\n" + "|---" * 7 + "|")
    for name in args.works or WORKS:
        compare(name, args.rounds)
    print(f"\nImporting the four methods takes {import_cost():.3f} s after SB3's own import.")


if __name__ == "__main__":
    main()

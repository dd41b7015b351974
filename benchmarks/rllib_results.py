"""SVRDQN and STILE in RLlib, beside RLlib's own DQN and PPO under the same settings.

    python -m benchmarks.rllib_results run               # every method and seed, one after another
    python -m benchmarks.rllib_results run stile ppo --seeds 7 --steps 200000 --folder runs/rllib
    python -m benchmarks.rllib_results table

Each run samples and learns in this one process, so that its CPU time is the whole cost of training.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import ray
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer
from ray.tune import register_env
from scipy import stats

from sb3_vr import EpisodicReward
from sb3_vr.compare import provenance
from sb3_vr.rllib import STILEConfig, SVRDQNConfig
from tests.rllib.cluster import loopback_cluster

RESULTS = Path(__file__).parent / "results" / "rllib"
SEEDS = (1, 2, 3)  # the settings below were chosen on seeds 100 to 102
CARTPOLE_SOLVED, CARTPOLE_STEPS, HOPPER_STEPS = 475, 16_000, 150_000
HOPPER_EPISODES = 30
CARTPOLE: dict[str, Any] = {
    "lr": 1e-2,
    "gamma": 0.995,
    "n_step": 12,
    "replay_buffer_config": {"type": f"{__name__}.NStepEpisodeReplayBuffer", "capacity": 50_000},
    "train_batch_size_per_learner": 32,
    "training_intensity": 4,  # an update for every 8 steps
    "target_network_update_freq": 500,
    "epsilon": [(0, 1.0), (5_000, 0.05)],
    "dueling": False,
    "grad_clip": 10,
}
HOPPER: dict[str, Any] = {
    "lr": 1e-3,
    "lambda_": 0.95,
    "train_batch_size_per_learner": 2048,
    "minibatch_size": 256,
    "num_epochs": 10,
    "clip_param": 0.2,
    "vf_clip_param": math.inf,
    "use_kl_loss": False,
}


class NStepEpisodeReplayBuffer(EpisodeReplayBuffer):
    """Uniform replay of n-step rows, cut short at an episode's end. Long rows solve CartPole in few updates.

    Neither of RLlib's buffers serves for them. The prioritised one redraws a row that would pass the end, which hides
    most falls. The uniform one counts such a row as negative, and never returns if episodes are short.
    """

    def sample(self, num_items: int, *, n_step: int, gamma: float, **_: Any) -> list[SingleAgentEpisode]:
        rows = []
        for drawn in self.rng.integers(len(self._indices), size=num_items):
            index, start = self._indices[drawn]
            episode = self.episodes[index - self._num_episodes_evicted]
            stop = min(start + n_step, len(episode))
            row = SingleAgentEpisode(
                observations=[episode.get_observations(start), episode.get_observations(stop)],
                actions=[episode.get_actions(start)],
                rewards=[episode.get_rewards(slice(start, stop)) @ gamma ** np.arange(stop - start)],
                terminated=episode.is_terminated and stop == len(episode),
                extra_model_outputs={"weights": [1.0], "n_step": [stop - start]},
                len_lookback_buffer=0,
            )
            rows.append(row)
        return rows


def cartpole(config: Any) -> Any:
    return (
        config.environment("CartPole-v1")
        .env_runners(rollout_fragment_length=16)
        .reporting(min_sample_timesteps_per_iteration=500)
        .rl_module(model_config={"fcnet_hiddens": [128], "fcnet_activation": "relu", "head_fcnet_hiddens": [128]})
        .training(**CARTPOLE)
    )


def hopper(config: Any) -> Any:
    register_env("EpisodicHopper", lambda _: EpisodicReward(gym.make("Hopper-v5")))
    return (
        config.environment("EpisodicHopper")
        .env_runners(num_envs_per_env_runner=8, env_to_module_connector=lambda *_: MeanStdFilter())
        .rl_module(model_config={"fcnet_hiddens": [64, 64], "free_log_std": True})
        .training(**HOPPER)
    )


METHODS = {
    "svr_dqn": lambda: cartpole(SVRDQNConfig()),
    "dqn": lambda: cartpole(DQNConfig()),
    "stile": lambda: hopper(STILEConfig()),
    "ppo": lambda: hopper(PPOConfig()),
}


@torch.no_grad()
def greedy_cartpole_return(module: Any, seed: int) -> float:
    """The mean over 100 new episodes."""
    envs = gym.make_vec("CartPole-v1", 100)
    observations, _ = envs.reset(seed=seed)
    returns, running = np.zeros(100), np.ones(100, bool)
    while running.any():
        actions = module.forward_inference({"obs": torch.from_numpy(observations)})["actions"]
        observations, rewards, terminated, truncated, _ = envs.step(actions.numpy())
        returns += rewards * running
        running &= ~(terminated | truncated)
    return float(returns.mean())


def train(method: str, seed: int, budget: int | None) -> dict[str, Any]:
    """CartPole is scored by greedy episodes, until it is solved; Hopper by the latest training episodes."""
    config = METHODS[method]().env_runners(num_env_runners=0).debugging(seed=seed)
    algo, returns = config.build_algo(), []
    algo.env_runner.config.callbacks_on_episode_end = lambda episode, **_: returns.append(episode.get_return())
    replays = algo.local_replay_buffer is not None
    if replays:  # stock DQN leaves this generator unseeded
        algo.local_replay_buffer.rng = np.random.default_rng(seed)
    curve, steps, seconds = [], 0, 0.0
    while steps < (budget or (CARTPOLE_STEPS if replays else HOPPER_STEPS)):
        began = time.process_time()
        result = algo.train()
        seconds += time.process_time() - began
        steps = int(result["env_runners"]["num_env_steps_sampled_lifetime"])
        if replays:
            score = greedy_cartpole_return(algo.get_module(), seed * CARTPOLE_STEPS + steps)
        else:  # an episode's last chunk holds its whole return
            score = float(np.mean(returns[-HOPPER_EPISODES:]))
        curve.append((steps, round(score, 1)))
        if replays and score >= CARTPOLE_SOLVED:
            break
    algo.stop()
    learner = result["learners"]["default_policy"]
    figures = result.get("stile", {}) | {name: value for name, value in learner.items() if "variance_" in name}
    return {
        "version": 1,
        "method": method,
        "seed": seed,
        "steps": steps,
        "score": curve[-1][1],
        "cpu_seconds": round(seconds, 1),
        "last_figures": {name: float(value) for name, value in figures.items()},
        "curve": curve,
        "processor": provenance.processor(),
        "versions": {"ray": ray.__version__, "torch": torch.__version__, "gymnasium": gym.__version__},
    }


def summary(values: list[float]) -> str:
    """Each seed's value, then their mean and the half-width of its 95% t interval."""
    spread = f" ± {stats.sem(values) * stats.t.ppf(0.975, len(values) - 1):,.0f}" if len(values) > 1 else ""
    return f"{' / '.join(f'{value:,.0f}' for value in values)} | {np.mean(values):,.0f}{spread}"


def table(folder: Path) -> None:
    print("| Method | Seeds | Return | Mean | Steps | Mean | CPU ms a step |\n" + "|---" * 7 + "|")
    for method in METHODS:
        if runs := [json.loads(path.read_text()) for path in sorted(folder.glob(f"{method}-*.json"))]:
            seeds, scores, steps, seconds = (
                [run[key] for run in runs] for key in ("seed", "score", "steps", "cpu_seconds")
            )
            print(
                f"| {method} | {seeds} | {summary(scores)} | {summary(steps)} | {1e3 * sum(seconds) / sum(steps):.2f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["run", "table"])
    parser.add_argument("methods", nargs="*", help=f"some of {', '.join(METHODS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--steps", type=int, help="the most env steps in a run, in place of each task's own")
    parser.add_argument("--folder", type=Path, default=RESULTS)
    options = parser.parse_args()
    if unknown := set(options.methods) - set(METHODS):
        parser.error(f"unknown method {unknown.pop()!r}: choose from {', '.join(METHODS)}")
    if options.command == "run":
        torch.set_num_threads(1)
        options.folder.mkdir(parents=True, exist_ok=True)
        with loopback_cluster(num_cpus=1):
            for method in options.methods or METHODS:
                for seed in options.seeds:
                    result = train(method, seed, options.steps)
                    (options.folder / f"{method}-{seed}.json").write_text(json.dumps(result) + "\n")
    table(options.folder)


if __name__ == "__main__":
    main()

"""Writes the files in a folder such as ``5cd6fff/``. Run it in a checkout of that commit, from the empty folder.

    python write_files.py          # with the zoo and atari extras
    python write_files.py rllib    # with the ray extra, and the checkout on PYTHONPATH

``expected.json`` records what that commit itself reads back from each file.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.save_util import load_from_pkl

import sb3_vr

STUDY = """
envs: {CartPole-v1: 64}
seeds: 1
evaluation: {points: 1, episodes: 1, final_episodes: 1}
all_arms: {policy_kwargs: {net_arch: [4]}}
arms:
  svrg: {algo: ppo, optimizer: SVRGAdam, hyperparams: {n_envs: 1, n_steps: 32, batch_size: 16, n_epochs: 1}}
  svr_dqn: {config: untuned.py}
"""
UNTUNED = """
hyperparams = {"default": {"policy": "MlpPolicy", "buffer_size": 100, "exploration_fraction": 0.5}}
"""
SCHEDULED = """
import sb3_vr
hyperparams = {
    "default": {
        "policy": "MlpPolicy", "n_timesteps": 64, "n_steps": 32, "batch_size": 16, "n_epochs": 1, "normalize": True,
        "policy_kwargs": {"optimizer_class": sb3_vr.SVRGAdam, "net_arch": [4]},
        "env_wrapper": "sb3_vr.VisitedStateReset", "callback": sb3_vr.RestartCallback(),
    }
}
"""


class Grid(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (4, 4, 2), bool, seed=0), gym.spaces.Discrete(2)

    def reset(self, **_):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


class Bits(BitFlippingEnv):
    def get_restart_state(self):
        return self.state

    def set_restart_state(self, state):
        self.state = state
        return self._get_obs()


def total(value):
    """The sum of the magnitudes of all numbers in nested containers."""
    if isinstance(value, dict | list | tuple):
        return sum(map(total, value.values() if isinstance(value, dict) else value))
    is_array = isinstance(value, torch.Tensor | np.ndarray) and np.asarray(value).dtype.kind in "biuf"
    return float(np.nansum(np.abs(np.asarray(value, float)))) if is_array else 0.0


def write_sb3():
    small = {"net_arch": [4]}
    svrg = small | {"optimizer_class": sb3_vr.SVRGAdam}
    cnn = {"features_extractor_class": sb3_vr.MinAtarCNN, "net_arch": []}
    cnn["features_extractor_kwargs"] = {"features_dim": 4, "filters": 2}
    off = {"buffer_size": 200, "learning_starts": 50, "batch_size": 8, "seed": 0}
    on = {"n_steps": 64, "batch_size": 32, "n_epochs": 1, "seed": 0}
    her = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": {"copy_info_dict": True}}
    late = sb3_vr.EpisodicReward(gym.make("CartPole-v1"))
    restarting = sb3_vr.VisitedStateReset(gym.make("CartPole-v1"), refit_every=64)
    bits = sb3_vr.VisitedStateReset(Bits(3))
    models = {
        "svr_dqn": sb3_vr.SVRDQN("MlpPolicy", "CartPole-v1", policy_kwargs=dict(small), correction=0.5, **off).learn(
            150
        ),
        "minatar": sb3_vr.SVRDQN("MlpPolicy", Grid(), policy_kwargs=cnn, **off).learn(80),
        "sac": SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=dict(svrg), **off).learn(60),
        "her": DQN("MultiInputPolicy", bits, policy_kwargs=dict(svrg), **her, **off).learn(80),
        "stile": sb3_vr.STILE("MlpPolicy", late, policy_kwargs=dict(small), synthesis_interval=64, **on).learn(256),
        "restarts": PPO("MlpPolicy", restarting, policy_kwargs=dict(svrg), **on).learn(192, sb3_vr.RestartCallback()),
    }
    expected = {}
    for name, model in models.items():
        model.save(name)
        expected[f"{name}.zip"] = total(model.get_parameters())
        if name in ("minatar", "sac"):
            model.policy.save(f"{name}.pth")
            expected[f"{name}.pth"] = total(model.policy.state_dict())
        if name in ("svr_dqn", "her"):
            model.save_replay_buffer(f"{name}.pkl")
            expected[f"{name}.pkl"] = total(vars(load_from_pkl(f"{name}.pkl")))
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")

    for name, text in (("study.yml", STUDY), ("untuned.py", UNTUNED), ("config.py", SCHEDULED)):
        Path(name).write_text(text.lstrip())
    train = "train --algo ppo --env CartPole-v1 -conf config.py --eval-freq -1 --seed 0"
    for command in (train, "compare study.yml -o study"):
        subprocess.run([sys.executable, "-m", "sb3_vr", *command.split()], check=True)
    shutil.rmtree("study/plots")
    for name in ("report.html", "scores.csv", "curves.csv", "summary.json", ".lock"):
        Path("study", name).unlink(missing_ok=True)
    for log in Path("study").rglob("*"):
        if log.name in ("train.log", "command.txt"):  # they name folders of the machine
            log.unlink()


def write_rllib():
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    from tests.rllib.cluster import loopback_cluster
    from tests.rllib.configs import small_dqn, small_ppo, train

    expected = {}
    with loopback_cluster(num_cpus=2):
        stile = small_ppo().env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter())
        for name, config in (("stile", stile), ("svr_dqn", small_dqn())):
            algo = config.build_algo()
            train(algo, 2)
            algo.save_to_path(Path(name).resolve())
            shutil.make_archive(f"rllib_{name}", "zip", name)
            shutil.rmtree(name)
            state = algo.get_state()
            expected[name] = total([state["learner_group"]["learner"]["rl_module"], state.get("imitation")])
            algo.stop()
    Path("expected_rllib.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write_rllib() if sys.argv[1:] == ["rllib"] else write_sb3()

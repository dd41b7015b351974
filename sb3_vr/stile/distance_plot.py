"""Distances between states, from which to choose STILE's ``threshold``."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_vr.common import checks
from sb3_vr.common.moments import Moments
from sb3_vr.hosts import sb3
from sb3_vr.stile import stitching, thresholds
from sb3_vr.stile.rollout_log import RolloutLog


def plot_distances(
    env: GymEnv | str,
    model: BaseAlgorithm | None = None,
    n_steps: int = 2048,
    metric: str = "l2",
    seed: int = 0,
    path: str | Path | None = None,
) -> Figure:
    """The thesis's figures 4.2 and 4.3 for ``env``, in the units of ``threshold``, and each step's shortest jump.

    :param env: an env, a VecEnv or an id
    :param model: chooses the actions; None takes random ones
    :param n_steps: how many transitions to collect
    :param metric: the distance, ``"l2"`` or ``"linf"``
    :param seed: for the env and the random actions
    :param path: where to save the figure
    """

    n_steps, metric = checks.integer("n_steps", n_steps, 32, 10**6), checks.choice("metric", metric, stitching.METRICS)
    envs = sb3.as_vec_env(env)
    envs.seed(seed)
    envs.action_space.seed(seed)
    observations = envs.reset()
    starts = np.ones(envs.num_envs, bool)
    log = RolloutLog(envs.observation_space, envs.action_space, unwrap_vec_normalize(envs), observations, starts)
    for _ in range(-(-n_steps // envs.num_envs)):
        if model is None:
            actions = np.array([envs.action_space.sample() for _ in starts])
        else:
            actions = model.predict(observations)[0]  # type: ignore[arg-type]
        observations, rewards, dones, infos = envs.step(actions)
        log.add(actions, observations, rewards, dones, infos)

    chunks = [chunk for _, chunk in log.chunks()]
    raw, raw_next = (np.concatenate([chunk.states[part] for chunk in chunks]) for part in (slice(-1), slice(1, None)))
    moments = Moments(raw.shape[1])
    moments.update(raw)
    states, next_states = moments.standardise(raw), moments.standardise(raw_next)
    places = np.arange(len(states))
    others = (places + np.random.default_rng(seed).integers(1, len(states), len(states))) % len(states)
    indices, jumps = stitching.nearby(states, next_states, np.inf, metric, 16)
    jumps[np.abs(indices - places[:, None] - 1) <= thresholds.OWN_WINDOW] = np.inf
    panels = {
        "Within one transition": stitching.distance(next_states - states, metric),
        "Between different transitions": stitching.distance(states[others] - states, metric),
        "Shortest jump from each transition": jumps.min(axis=1),
    }
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    for axes, (title, distances) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.hist(distances, bins=50)
        axes.set(title=f"{title}\nmedian {np.median(distances):.3g}", xlabel=f"{metric} distance, standardised states")
    figure.axes[0].set_ylabel("transitions")
    if path is not None:
        figure.savefig(path)
    return figure

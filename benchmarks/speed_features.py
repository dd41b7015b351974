"""What ``speed.py`` measures beside steps per second: a feature's share of a run, and the time to a score."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from speed_works import net


class Cost(NamedTuple):
    feature: str
    env: str
    steps: int = 12_288
    arms: tuple[str, ...] = ("PPO", "STILE")


COSTS = {
    "Mixture restarts: CartPole": Cost("mixture", "CartPole-v1"),
    "Mixture restarts: Humanoid": Cost("mixture", "Humanoid-v5"),
    "Rare restarts: MountainCar": Cost("rare", "MountainCar-v0"),
    "Rare restarts: Taxi": Cost("rare", "Taxi-v4"),
    "Rare restarts: PointMaze": Cost("rare", "PointMaze_Large-v3"),
    "Rare restarts: AntMaze": Cost("rare", "AntMaze_Large-v5"),
    "Rare restarts: MiniGrid": Cost("rare", "MiniGrid-KeyCorridorS3R3-v0"),
    "Rare restarts: LunarLander, replayed": Cost("rare", "LunarLander-v3"),
    "Rare restarts: Battery, copied": Cost("rare", "Battery-v0"),
    "Rare restarts: highway, copied": Cost("rare", "highway-fast-v0", 512),
    "RedistributeReward: Beacon": Cost("reward", "Beacon-v0", arms=("PPO",)),
    "RedistributeReward: LunarLander": Cost("reward", "LunarLander-v3", arms=("PPO",)),
    "RedistributeReward: Humanoid": Cost("reward", "Humanoid-v5", arms=("PPO",)),
    "Demonstrations: CartPole, 1,000 steps": Cost("1000", "CartPole-v1", arms=("STILE",)),
    "Demonstrations: Humanoid, 100,000 steps": Cost("100000", "Humanoid-v5", arms=("STILE",)),
}
_PACKAGES = {"Maze": "gymnasium_robotics", "MiniGrid": "minigrid", "highway": "highway_env"}


class Goal(NamedTuple):
    algorithm: str
    env: str
    score: float
    most_steps: int
    tuned: dict[str, Any]  # for stock SB3 and SBX. Ours has no settings.


ZOO_ACROBOT = net(256, 256) | {
    "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0, "gradient_steps": -1,
    "target_update_interval": 250, "exploration_fraction": 0.12, "exploration_final_eps": 0.1,
}  # fmt: skip
GOALS = {
    "PPO: CartPole to 400": Goal("PPO", "CartPole-v1", 400, 50_000, net(64, 64)),
    "PPO: Hopper to 600": Goal("PPO", "Hopper-v5", 600, 200_000, net(64, 64)),
    "DQN: Acrobot to -120": Goal("DQN", "Acrobot-v1", -120, 100_000, ZOO_ACROBOT),
}
GOAL_ARMS = ("SB3", "SBX", "Ours")
_RECENT_EPISODES = 10


def time_calls(owner: Any, *methods: str) -> list[float]:
    """Add up the CPU time of these methods in the returned cell."""
    seconds = [0.0]

    def timed(method: Callable) -> Callable:
        def call(*args: Any, **kwargs: Any) -> Any:
            began = time.process_time()
            result = method(*args, **kwargs)
            seconds[0] += time.process_time() - began
            return result

        return call

    for name in methods:
        setattr(owner, name, timed(getattr(owner, name)))
    return seconds


def share_of_run(cost: Cost, arm: str) -> dict[str, float]:
    """The time in the feature's own code. Two whole runs would also differ in what they simulate and learn."""
    import gymnasium as gym
    import numpy as np
    from stable_baselines3 import PPO

    import sb3_vr
    from sb3_vr.restarts.sparse.explorer import Explorer
    from sb3_vr.stile.cloning import Cloner
    from sb3_vr.stile.exploration import Exploration

    for package in ("own_tasks", "sklearn.mixture", *(name for word, name in _PACKAGES.items() if word in cost.env)):
        import_module(package)
    env = sb3_vr.MiniGridView(gym.make(cost.env)) if "MiniGrid" in cost.env else gym.make(cost.env)
    own, inner = [time_calls(Cloner, "teach")] if cost.feature.isdigit() else [], [0.0]
    if cost.feature == "reward":
        env = sb3_vr.RedistributeReward(sb3_vr.EpisodicReward(env))
        own, inner = [time_calls(env, "step", "reset")], time_calls(env.env, "step", "reset")
    elif not own:
        env = sb3_vr.VisitedStateReset(env, cost.feature)
        own, inner = [time_calls(env, "step", "reset")], time_calls(env.env, "step")
        if arm == "STILE":  # it leads the search
            own += [time_calls(Exploration, "before_step", "after_step"), time_calls(Explorer, "plan_all")]
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    model = (PPO if arm == "PPO" else sb3_vr.STILE)(policy, env, n_steps=min(cost.steps, 2048), seed=0, device="cpu")
    if cost.feature.isdigit():
        states = np.random.default_rng(0).normal(size=(1000, *env.observation_space.shape))
        episode = states, [env.action_space.sample() for _ in states], np.full(len(states), 1e3)
        model.add_demonstrations([episode] * (int(cost.feature) // len(states)))
    began = time.process_time()
    model.learn(cost.steps)
    seconds = sum(cell[0] for cell in own) - inner[0]
    return {"share": seconds / (time.process_time() - began), "microseconds": 1e6 * seconds / cost.steps}


def time_to_score(goal: Goal, arm: str, seed: int) -> dict[str, float]:
    """From the process's start, until the last training episodes average the score."""
    if arm == "Ours":
        build = getattr(import_module("sb3_vr"), {"PPO": "STILE", "DQN": "SVRDQN"}[goal.algorithm])
    else:
        build = partial(
            getattr(import_module("sbx" if arm == "SBX" else "stable_baselines3"), goal.algorithm), **goal.tuned
        )
    model, reached = build("MlpPolicy", goal.env, seed=seed, device="cpu"), []

    def goes_on(step: dict[str, Any], _: Any) -> bool:
        if step["dones"].any() and len(model.ep_info_buffer) >= _RECENT_EPISODES:
            recent = [episode["r"] for episode in model.ep_info_buffer][-_RECENT_EPISODES:]
            reached.extend([True] * (sum(recent) >= goal.score * _RECENT_EPISODES))
        return not reached

    model.learn(goal.most_steps, goes_on)
    return {"seconds": time.process_time(), "steps": model.num_timesteps, "reached": len(reached)}

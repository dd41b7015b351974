"""The work that ``speed.py`` times, and how each arm is built for it."""

from functools import partial
from importlib import import_module
from typing import Any, NamedTuple


class Work(NamedTuple):
    algorithm: str
    env: str
    warm_up: int
    steps: int
    settings: dict[str, Any]
    n_envs: int = 1
    sbx: bool = True  # whether SBX has this network and these actions


def net(*widths: int) -> dict[str, Any]:
    return {"policy_kwargs": {"net_arch": list(widths)}}


def ppo(env: str, n_envs: int = 1, sbx: bool = True, steps: int = 8192, **settings: Any) -> Work:
    return Work("PPO", env, 4096, steps, {"n_steps": 2048 // n_envs} | settings, n_envs, sbx)


DQN = {"buffer_size": 20_000, "learning_starts": 1000, "exploration_fraction": 0.01}
ACROBOT = DQN | {"batch_size": 128, "gradient_steps": -1, "target_update_interval": 250} | net(256, 256)
WORKS = {
    "CartPole, 64x64": Work("DQN", "CartPole-v1", 2000, 12_000, DQN | net(64, 64)),
    "Acrobot, the zoo's 256x256": Work("DQN", "Acrobot-v1", 1200, 1500, ACROBOT),
    "MinAtar Breakout": Work(
        "DQN", "MinAtar/Breakout-v1", 2000, 5000, DQN | {"target_update_interval": 1000}, sbx=False
    ),
    "CartPole, 1024x1024": Work("DQN", "CartPole-v1", 1100, 600, DQN | {"batch_size": 256} | net(1024, 1024)),
    "CartPole, 64 envs": Work("DQN", "CartPole-v1", 2560, 40_960, DQN | {"gradient_steps": 16} | net(64, 64), 64),
    "Atari Pong": Work("DQN", "PongNoFrameskip-v4", 1100, 600, DQN | {"buffer_size": 2000}, sbx=False),
    "Hopper, 1 env": ppo("Hopper-v5"),
    **{f"{name}, 8 envs": ppo(f"{name}-v5", 8) for name in ("Hopper", "HalfCheetah", "Ant")},
    "Hopper, 64 envs": ppo("Hopper-v5", 64),
    "Hopper, 256x256": ppo("Hopper-v5", **net(256, 256)),
    "Hopper, gSDE": ppo("Hopper-v5", 8, sbx=False, use_sde=True, sde_sample_freq=4),
    "MultiDiscrete actions": ppo("MultiDiscrete", 8),
    "MultiBinary actions": ppo("MultiBinary", 8),
    "Action masks": Work("MaskablePPO", "Scheduler-v0", 4096, 8192, {"n_steps": 256}, 8, sbx=False),
    "MiniGrid, 2,835 flat values": ppo("MiniGrid-DoorKey-5x5-v0", 8, steps=4096),
    "Images, 36x36": ppo("Pixels", 8, sbx=False, steps=2048, n_epochs=2),
}
ARMS = {
    "DQN": ["SB3", "SBX", "Adam", "Double Q", "SVRG", "Env alone"],
    "PPO": ["SB3", "SBX", "STILE", "Env alone"],
    "MaskablePPO": ["SB3", "STILE", "Env alone"],
}


def make_env(work: Work) -> Any:
    from stable_baselines3.common import envs
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    if "NoFrameskip" in work.env:
        import_module("ale_py")
        return VecFrameStack(make_atari_env(work.env), 4)
    wrapper = None
    if work.env.startswith("MinAtar"):
        import_module("minatar.gym").register_envs()
    elif work.env.startswith("MiniGrid"):
        wrapper = import_module("minigrid.wrappers").FlatObsWrapper
    elif work.env == "Scheduler-v0":
        import_module("own_tasks")
    made_up = {
        "MultiDiscrete": partial(envs.IdentityEnvMultiDiscrete, 5),
        "MultiBinary": partial(envs.IdentityEnvMultiBinary, 8),
        "Pixels": partial(envs.FakeImageEnv, screen_height=36, screen_width=36),
    }
    env = make_vec_env(made_up.get(work.env, work.env), work.n_envs, wrapper_class=wrapper)  # type: ignore[arg-type]
    return VecNormalize(env) if work.env.endswith("-v5") else env


def build(work: Work, arm: str) -> Any:
    settings = dict(work.settings)
    if work.env.startswith("MinAtar"):
        settings["policy_kwargs"] = {"features_extractor_class": import_module("sb3_vr").MinAtarCNN, "net_arch": []}
    if arm == "SB3":
        package, name = "sb3_contrib" if work.algorithm == "MaskablePPO" else "stable_baselines3", work.algorithm
    elif arm == "SBX":
        package, name = "sbx", work.algorithm
        settings = net(64, 64) | settings  # its default differs from SB3's
    else:
        package, name = "sb3_vr", work.algorithm.replace("PPO", "STILE").replace("DQN", "SVRDQN")
        settings |= {"defaults": "dqn"} if work.algorithm == "DQN" else {}
    if arm in ("Adam", "Double Q"):
        settings |= {"optimizer_class": "torch.optim.Adam", "double_q": arm == "Double Q"}
    policy = "CnnPolicy" if "NoFrameskip" in work.env or work.env == "Pixels" else "MlpPolicy"
    return getattr(import_module(package), name)(policy, make_env(work), seed=0, device="cpu", **settings)

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True, **options
    ).stdout


def test_importing_the_methods_loads_nothing_optional():
    script = (
        "import json, sys, stable_baselines3; before = set(sys.modules); "
        "from sb3_vr import STILE, SVRDQN, SVRGAdam, VisitedStateReset; "
        "print(json.dumps([name.partition('.')[0] for name in set(sys.modules) - before]))"
    )
    heavy = {"ale_py", "matplotlib", "minatar", "mujoco", "optuna", "ray", "rl_zoo3", "sb3_contrib", "scipy", "sklearn"}
    assert not heavy & set(json.loads(python("-c", script)))


def test_a_wheel_trains_from_any_folder(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    command = ["-m", "sb3_vr", "train", "--algo", "svr_dqn", "--env", "CartPole-v1", "-n", "1100"]
    output = python(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert str(tmp_path / "site" / "sb3_vr" / "zoo_configs" / "svr_dqn.yml") in output
    assert (tmp_path / "logs" / "svr_dqn" / "CartPole-v1_1" / "CartPole-v1.zip").exists()

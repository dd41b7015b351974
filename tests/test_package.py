import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import sb3_vr
from sb3_vr.zoo import atari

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


def test_all_that_is_public_documents_each_parameter():
    for each in (*(getattr(sb3_vr, name) for name in sb3_vr.__all__), atari.thesis_scores, atari.ThesisEvaluation):
        named = [p.name for p in inspect.signature(each).parameters.values() if p.kind is not p.VAR_KEYWORD]
        missing = {name for name in named if f":param {name}:" not in each.__doc__} - {"args", "_init_setup_model"}
        assert not missing, each


def test_every_path_in_the_docs_and_configs_imports():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("zoo_configs/*")]
    paths = {path for page in pages for path in re.findall(r"sb3_vr(?:\.\w+)+", page.read_text())}
    assert len(paths) > 5
    assert all(pkgutil.resolve_name(path) for path in paths if "rllib" not in path)


def distributions_of(extras):
    """All that pip installs for the package with these extras."""
    seen, waiting = set(), [("sb3-vr", extra) for extra in ("", *extras)]
    while waiting:
        name, extra = waiting.pop()
        if (name, extra) not in seen:
            seen.add((name, extra))
            for each in map(Requirement, metadata.requires(name) or ()):
                if not each.marker or each.marker.evaluate({"extra": extra}):
                    waiting += [(canonicalize_name(each.name), part) for part in ("", *each.extras)]
    return {name for name, _ in seen}


SEARCH = "train --algo stile --env CartPole-v1 -n 1000 -optimize --n-trials 1 --n-evaluations 1 --no-optim-plots"
RESTART = "import gymnasium as gym; sb3_vr.STILE('MlpPolicy', sb3_vr.VisitedStateReset({}), n_steps=64).learn(128)"


@pytest.mark.parametrize(
    ("extra", "program"),
    [
        ("", RESTART.format("gym.make('CartPole-v1')")),
        ("mujoco", RESTART.format("gym.make('Hopper-v5')")),
        ("atari", "import ale_py, cv2, minatar.gym; " + RESTART.format("minatar.gym.BaseEnv('breakout')")),
        ("zoo", f"sb3_vr.STILE.train = print; from sb3_vr.cli import main; sys.exit(main({SEARCH.split()}))"),
    ],
    ids=["none", "mujoco", "atari", "zoo"],
)
def test_each_extra_serves_alone(extra, program, tmp_path):
    """Every module that the extra would not install is made unimportable."""
    installed = distributions_of([extra]) | {"setuptools"}
    owners = metadata.packages_distributions()
    absent = [module for module, names in owners.items() if not installed & set(map(canonicalize_name, names))]
    assert "pytest" in absent
    hiding = (
        "import sys; from importlib.machinery import PathFinder as F; find = F.find_spec; "
        f"F.find_spec = lambda name, *rest: None if name in {absent} else find(name, *rest); import sb3_vr; "
    )
    assert python("-c", f"{hiding}print('begun'); {program}", cwd=tmp_path).startswith("begun")

"""Every example in the README and the manual, in order, with training cut short. RLlib's page has its own test."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import sb3_vr

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|yaml|sh)\n(.*?)^```", re.S | re.M)
FILE_NAME = re.compile(r"# (\w+\.(?:py|yml))\n")
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text("utf-8"))
]
BRIEFLY = {
    "train": "-n 64 --eval-freq -1",
    "--optimize": "--n-trials 1 --n-evaluations 1 --eval-episodes 1 --no-optim-plots",
    "--trial-id": "--trial-id 0",
    "enjoy": "-n 8 --no-render",
    "compare": "-n 64 --seeds 1 --eval-points 1 --eval-episodes 1 --final-episodes 1 -j 1",
}
# One process for a page, since examples register envs and algorithms.
PRELUDE = """
import sys
from stable_baselines3.common.base_class import BaseAlgorithm
from sb3_vr.cli import main

def set_up_briefly(model, steps, *args, set_up=BaseAlgorithm._setup_learn, **kwargs):
    model.n_epochs = 1
    return set_up(model, min(steps, 128), *args, **kwargs)

BaseAlgorithm._setup_learn = set_up_briefly
sys.argv[1:] = "--algo svr_dqn --env CartPole-v1 --eval-freq -1".split()
"""


def as_python(line):
    """Installs, benchmarks, recorded studies and clusters are left to their own tests."""
    words = shlex.split(line, comments=True)
    if words[:1] != ["sb3-vr"] or "--ray" in words or "benchmarks/" in line:
        return ""
    words += [flag for word, flags in BRIEFLY.items() if word in words for flag in flags.split()]
    return f"assert main({words[1:]}) == 0\n"


def python(program, folder):
    result = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-3000:]
    return result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "rllib"], ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path):
    program = ""
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if name := FILE_NAME.match(code):
            (tmp_path / name[1]).write_text(code, "utf-8")
        elif language == "python":
            program += code
        elif language == "sh":
            program += "".join(map(as_python, code.splitlines()))
    if not program:
        pytest.skip("It shows benchmarks alone.")
    python(PRELUDE + program, tmp_path)
    if page.stem == "tutorial":
        actions = python("import sys; sys.modules['sb3_vr'] = None; import serve", tmp_path).split()
        assert len(actions) == 2 and set(actions) <= {"0", "1"}


def test_the_reference_has_every_public_name():
    assert set(re.findall(r"^::: sb3_vr\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.M)) == set(
        sb3_vr.__all__
    )

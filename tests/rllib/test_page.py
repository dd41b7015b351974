"""The examples in docs/rllib.md, as they stand."""

import re
from pathlib import Path

import pytest

from sb3_vr.rllib import STILE

PAGE = (Path(__file__).parents[2] / "docs" / "rllib.md").read_text("utf-8")
EXAMPLES = {part.partition("\n")[0]: re.findall(r"```python\n(.*?)```", part, re.S) for part in PAGE.split("\n## ")}


@pytest.fixture
def run(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def run(heading):
        [example], names = EXAMPLES[heading], {}
        exec(example, names)
        return names

    return run


def test_svrdqn(run):
    figures = run("SVRDQN")["figures"]
    assert figures["grad_variance_corrected"] < figures["grad_variance_plain"]


def test_stile(run):
    names = run("STILE")
    assert names["result"]["stile"]["nu"] > 0
    assert len(names["algo"].imitation.elites.trajectories) == names["config"].n_elites


def test_restarts(run):
    result = run("Visited-state restarts")["result"]
    assert result["env_runners"]["restart"]["episode_share"] > 0.2
    assert result["evaluation"]["env_runners"]["restart"]["episode_share"] == 0


def test_tune_searches_our_settings_and_its_checkpoint_opens(run, build):
    names = run("Ray Tune")
    assert names["results"].num_errors == 0
    assert sorted(result.metrics["stile"]["nu"] for result in names["results"]) == pytest.approx([0.2, 0.6])
    algo = build(names["best"].checkpoint.path)
    assert isinstance(algo, STILE) and algo.imitation.settings.nu == names["best"].config["nu"]
    assert algo.imitation.elites.trajectories

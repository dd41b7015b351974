"""The command from end to end, with real worker processes."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from stable_baselines3 import A2C

from sb3_vr.compare.cli import compare, report
from tests.compare.studies import COMMAND, TOY_ENVS, started, toy_command, trained_seeds, wait_until


def results(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.glob("results/*/*/*.json")}


def test_flags_alone_train_every_arm_and_keep_the_models(tmp_path, capsys):
    flags = f"--algo a2c dqn --env Echo-v0 --seeds 2 --first-seed 7 -n 4e1 --eval-points 2 --gym-packages {TOY_ENVS}"
    assert compare([*flags.split(), "-o", str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert "[4/4 runs" in out and " left]" in out and "Too few seeds to judge dqn against a2c" in out
    assert set(results(tmp_path)) == {f"results/Echo-v0/{a}/seed-{s}.json" for a in ("a2c", "dqn") for s in (7, 8)}
    assert A2C.load(tmp_path / "models/Echo-v0/a2c/seed-8/a2c/Echo-v0_1/Echo-v0.zip").seed == 8
    result = json.loads((tmp_path / "results/Echo-v0/dqn/seed-7.json").read_text())
    assert {"python", "sb3_vr", "torch", "stable_baselines3", "gymnasium"} <= set(result["versions"])


def test_a_moved_study_without_models_reports_and_grows(tmp_path):
    command = toy_command(tmp_path, seeds=2)
    assert compare(command) == 0
    shutil.rmtree(tmp_path / "out/models")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    before = results(moved)
    assert report([str(moved)]) == 0
    assert compare([command[0], "-o", str(moved), "--seeds", "3"]) == 0
    assert trained_seeds(tmp_path) == [0, 1, 2] and before.items() < results(moved).items()

    # A command that names only a new arm leaves the old one in the report.
    assert compare([toy_command(tmp_path, arms=["dqn"])[0], "-o", str(moved)]) == 0
    arms = json.loads((moved / "summary.json").read_text())["envs"]["Echo-v0"]["arms"]
    assert {name: arm["seeds"] for name, arm in arms.items()} == {"a2c": [0, 1, 2], "dqn": [0]}


def test_changed_settings_are_refused(tmp_path, capsys):
    config = tmp_path / "config.yml"
    config.write_text("default: {policy: MlpPolicy, gamma: 0.9}")
    arms = {"a2c": {"config": "config.yml"}}
    assert compare(toy_command(tmp_path, arms=arms)) == 0
    stored = (tmp_path / "out/study.json").read_text()

    def refusal(*flags, **changes):
        assert compare([*toy_command(tmp_path, **{"arms": arms} | changes), *flags]) == 2
        return capsys.readouterr().err

    assert "n_timesteps was 40 and is now 80" in refusal("-n", "80")
    assert "episodes was 2 and is now 9" in refusal("--eval-episodes", "9", arms=["dqn"])
    config.write_text("default: {policy: MlpPolicy, gamma: 0.8}")
    assert "gamma was 0.9 and is now 0.8" in refusal()
    assert (tmp_path / "out/study.json").read_text() == stored

    config.write_text("default: {policy: MlpPolicy, gamma: 0.9}")
    (tmp_path / "out/study.json").write_text(stored.replace('"n_steps": 5', '"n_steps": 6'))  # an older release's
    assert "default.n_steps was 6 and is now 5" in refusal()
    assert trained_seeds(tmp_path) == [0]


def test_a_folder_of_other_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "out/models").mkdir(parents=True)
    assert compare(toy_command(tmp_path)) == 2
    assert "no study.json" in capsys.readouterr().err


def test_failing_runs_are_named_and_the_others_go_on(tmp_path, capsys):
    for order in ("raise-0", "die-once-1", "die-2"):
        (tmp_path / order).touch()
    command = [*toy_command(tmp_path, seeds=4), "--retries", "1"]
    assert compare(command) == 1
    assert trained_seeds(tmp_path) == [0, 1, 1, 2, 2, 3] and len(results(tmp_path / "out")) == 2
    out, page = capsys.readouterr().out, (tmp_path / "out/report.html").read_text("utf-8")
    assert "Failed: a2c on Echo-v0, seed 0: RuntimeError: the <simulator> broke" in out
    assert "seed 0: RuntimeError: the &lt;simulator&gt; broke" in page and "seed 2: The worker died of signal 9" in page

    for name in ("raise-0", "die-2", "trained"):
        (tmp_path / name).unlink()
    assert compare(command) == 0
    assert trained_seeds(tmp_path) == [0, 2] and "Failed" not in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_full_disk_stops_the_study_and_loses_no_finished_run(tmp_path, capsys, monkeypatch):
    command, fsync = [*toy_command(tmp_path, seeds=3), "-j", "1"], os.fsync

    def filling_up(descriptor):
        if results(tmp_path / "out"):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling_up)
        assert compare(command) == 1
    assert "Free some space" in capsys.readouterr().err and not list(tmp_path.rglob("*.part"))
    assert compare(command) == 0
    assert trained_seeds(tmp_path).count(0) == 1 and len(list(tmp_path.rglob("*.zip"))) == 3


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("send", "number", "code"), [("killpg", signal.SIGINT, 130), ("killpg", signal.SIGTERM, 130), ("kill", 9, -9)]
)
def test_after_a_signal_the_same_command_continues(tmp_path, capsys, send, number, code):
    command = [*toy_command(tmp_path, seeds=3), "-j", "1"]
    (tmp_path / "hang-1").touch()
    first = subprocess.Popen(
        [sys.executable, "-c", COMMAND, *command],
        cwd=Path(__file__).parents[2],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell job ignores it
    )
    try:
        wait_until(lambda: trained_seeds(tmp_path) == [0, 1] or first.poll() is not None)
        assert compare(command) == 2
        assert "Another command is training" in capsys.readouterr().err
        getattr(os, send)(first.pid, number)
        assert "Traceback" not in first.communicate(timeout=60)[1] and first.returncode == code
        wait_until(lambda: is_gone(started(tmp_path)[1][1]))
    finally:
        first.kill()
        (tmp_path / "hang-1").unlink()
    assert not (tmp_path / "out/failures").exists()
    assert compare(command) == 0
    assert trained_seeds(tmp_path) == [0, 1, 1, 2]

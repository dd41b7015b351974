"""The command on a real two-node Ray cluster on loopback. It needs the ``ray`` extra."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.compare.studies import COMMAND, started, toy_command, trained_seeds, wait_until

# Ray reads these on import. The second keeps every node on loopback, as on macOS.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def cluster():
    """A head and a second node, each with room for one run."""
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Its own short folder: socket paths are limited, and other clusters on this machine must not find this one.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        patch.setenv("RAY_TMPDIR", folder)
        # Even with usage reporting off, the head's API server asks cloud metadata addresses which cloud this is.
        patch.setattr(Node, "start_api_server", lambda *_, **__: None)
        nodes = Cluster()
        node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
        try:
            quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
            # At Ray's usual niceness of 15, a worker on a busy machine takes minutes to import torch.
            nodes.add_node(**node, include_dashboard=False, _system_config=quick_to_notice | {"worker_niceness": 0})
            nodes.add_node(**node)
            yield nodes
        finally:
            nodes.shutdown()


def processes_of(node):
    return psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True)


def test_a_study_survives_the_death_of_a_node(cluster, tmp_path):
    # The nodes cannot import this module, so it has to travel with the tasks.
    shutil.copy(Path(__file__).with_name("toy_envs.py"), tmp_path / "my_envs.py")
    command = toy_command(tmp_path, seeds=3, gym_packages=["my_envs"])
    for order in ("hang-0", "hang-1", "hang-2"):
        (tmp_path / order).touch()
    (second,) = cluster.worker_nodes
    on_ray = ["--ray", cluster.address, "--gpus", "0.5", "--device", "cpu"]
    study = subprocess.Popen([sys.executable, "-c", COMMAND, *command, *on_ray], stdout=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: len(started(tmp_path)) == 2 or study.poll() is not None, seconds=120)
        doomed = processes_of(second)
        (lost_seed,) = (seed for seed, pid in started(tmp_path) if pid in [process.pid for process in doomed])
        (broken_seed,) = {0, 1, 2} - set(trained_seeds(tmp_path))
        (tmp_path / f"raise-{broken_seed}").touch()
        cluster.remove_node(second, allow_graceful=False)
        wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in doomed))
        for order in tmp_path.glob("hang-*"):
            order.unlink()
        out = study.communicate(timeout=120)[0]
    finally:
        study.kill()

    assert study.returncode == 1
    assert f"Failed: a2c on Echo-v0, seed {broken_seed}: RuntimeError: the <simulator> broke" in out
    assert trained_seeds(tmp_path) == sorted([0, 1, 2, lost_seed])
    assert len(list((tmp_path / "out/models").rglob("*.zip"))) == 2

    # This machine gets the scores that the cluster got, and finishes the study that the cluster began.
    result = tmp_path / f"out/results/Echo-v0/a2c/seed-{lost_seed}.json"
    from_cluster = json.loads(result.read_text())["curve"]["score"]
    for path in (result, tmp_path / f"raise-{broken_seed}", tmp_path / "trained"):
        path.unlink()
    subprocess.run([sys.executable, "-c", COMMAND, *command], check=True, capture_output=True)
    assert trained_seeds(tmp_path) == sorted([lost_seed, broken_seed])
    assert json.loads(result.read_text())["curve"]["score"] == from_cluster


def test_a_request_that_no_node_can_hold_is_not_waited_for_in_silence(cluster, tmp_path, capsys, monkeypatch):
    from sb3_vr.compare.cli import compare

    monkeypatch.setattr("sb3_vr.compare.cluster.NODE_WAIT_SECONDS", 0)
    flags = "--algo a2c --env CartPole-v1 -n 40 --gpus 2"
    assert compare([*flags.split(), "--ray", cluster.address, "-o", str(tmp_path)]) == 2
    assert "No node has the 1 CPUs and 2 GPUs that a run asks for. Add a node" in capsys.readouterr().err
    assert not ray.is_initialized()


def test_an_address_with_no_cluster_is_refused_at_once(tmp_path, capsys):
    from sb3_vr.compare.cli import compare

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*not_listening.getsockname())
        assert compare(["--algo", "a2c", "--env", "CartPole-v1", "--ray", address, "-o", str(tmp_path)]) == 2
    assert f"Cannot use the Ray cluster at '{address}'" in capsys.readouterr().err

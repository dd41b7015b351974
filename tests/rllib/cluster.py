"""A Ray cluster that stays on this machine, for the tests and the benchmark."""

import logging
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import ray


@contextmanager
def loopback_cluster(num_cpus):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even with usage reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,  # also takes ~/ray_results
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this is the switch for loopback only
            "GLOO_SOCKET_IFNAME": "lo" if os.uname().sysname == "Linux" else "lo0",
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        with patch.dict(os.environ, variables), patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            context = ray.init(
                "local",
                num_cpus=num_cpus,
                include_dashboard=False,
                object_store_memory=200 * 2**20,
                logging_level=logging.ERROR,
                _system_config={"worker_niceness": 0},  # or workers starve on a busy machine
            )
            try:
                assert context.address_info["node_ip_address"] == "127.0.0.1"
                yield
            finally:
                ray.shutdown()

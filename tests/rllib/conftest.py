from importlib.util import find_spec

import pytest

# RLlib has an environment of its own.
collect_ignore_glob = [] if find_spec("ray") else ["*"]


@pytest.fixture(scope="session")
def cluster():
    from tests.rllib.cluster import loopback_cluster

    with loopback_cluster(num_cpus=4):
        yield


@pytest.fixture
def build(cluster):
    """Builds an algorithm from a config, or opens a checkpoint, and stops it after the test."""
    from ray.rllib.algorithms.algorithm import Algorithm

    built = []

    def build(source):
        built.append(Algorithm.from_checkpoint(source) if isinstance(source, str) else source.build_algo())
        return built[-1]

    yield build
    for algo in built:
        algo.stop()

"""The private members of RLlib that we use, and the checkpoints of earlier releases."""

import json
import pickle
import shutil

import pytest
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from sb3_vr.hosts import rllib
from tests.hosts.members import private_members_missing
from tests.rllib.configs import learner_of, small_dqn, small_ppo, train
from tests.stored.names import RELEASED, assert_holds_format_1, private_paths_in
from tests.stored.write_files import total


def filtered_ppo():
    return small_ppo().env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter())


def test_private_members_are_there(build):
    assert hasattr(DQNTorchLearner, "_uncompiled_update")
    assert all(hasattr(SingleAgentEnvRunner, name) for name in ("_try_env_reset", "_log_episode_metrics"))
    algo = build(small_dqn())
    train(algo, 1)
    assert not private_members_missing(learner_of(algo)) and not private_members_missing(algo.env_runner)
    assert 0 < rllib.smallest_priority(algo.local_replay_buffer) < float("inf")
    assert [rllib.is_asked_for(algo, "a", ["a"], without) for without in (None, ["a"])] == [True, False]
    assert not rllib.has_user_connector(algo.config) and not rllib.has_scaler_or_scheduler(algo.config)
    assert rllib.has_user_connector(small_dqn().env_runners(env_to_module_connector=print))
    assert rllib.has_scaler_or_scheduler(small_dqn().experimental(_torch_lr_scheduler_classes=[print]))


@pytest.mark.parametrize("name", ["stile", "svr_dqn"])
def test_a_released_checkpoint_opens_whole_and_trains_on(name, build, tmp_path):
    shutil.unpack_archive(RELEASED / f"rllib_{name}.zip", tmp_path)
    if name == "stile":  # its connector is a lambda, pickled as Python 3.11's byte code
        algo = build(filtered_ppo())
        algo.restore_from_path(str(tmp_path))
    else:
        algo = build(str(tmp_path))
    state, expected = algo.get_state(), json.loads((RELEASED / "expected_rllib.json").read_text())[name]
    released = None
    if name == "stile":
        released = pickle.loads(next(tmp_path.glob("**/algorithm_state.pkl")).read_bytes())["imitation"]
        assert_holds_format_1(state["imitation"], released)
    assert total([state["learner_group"]["learner"]["rl_module"], released]) == pytest.approx(expected)
    assert train(algo, 1)["training_iteration"] == 3


def test_new_checkpoints_name_public_paths_only(build, tmp_path):
    for name, config in (("stile", filtered_ppo()), ("svr_dqn", small_dqn())):
        algo = build(config)
        train(algo, 1)
        algo.save_to_path(tmp_path / name)
    assert not private_paths_in(tmp_path)

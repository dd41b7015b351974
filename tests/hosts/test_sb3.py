"""The private members of SB3 and rl-zoo that we use."""

import argparse
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rl_zoo3
import torch
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.save_util import load_from_zip_file

import sb3_vr
from sb3_vr.hosts import sb3, zoo
from sb3_vr.zoo import shipped_config
from sb3_vr.zoo.manager import Manager
from tests.hosts.members import private_members_missing


def test_optimizers_are_found():
    assert sb3.optimizer_paths(PPO("MlpPolicy", "CartPole-v1")) == ["policy.optimizer"]
    assert sb3.optimizer_paths(SAC("MlpPolicy", "Pendulum-v1")) == ["actor.optimizer", "critic.optimizer"]


def test_an_attribute_is_kept_out_of_files():
    model, file = PPO("MlpPolicy", "CartPole-v1"), io.BytesIO()
    model.kept = model.dropped = 1
    sb3.ExcludingFromFiles(model, "dropped")
    model.save(file)
    assert {"kept", "dropped", "_excluded_save_params"} & set(load_from_zip_file(file)[0]) == {"kept"}


def test_td3_counts_an_update_before_it_steps():
    model, seen = TD3("MlpPolicy", "Pendulum-v1", learning_starts=1, policy_kwargs={"net_arch": [4]}), []
    model.critic.optimizer.register_step_pre_hook(lambda *_: seen.append(sb3.before_this_update(model)))
    model.learn(3)
    assert seen == [{"_n_updates": 0}, {"_n_updates": 1}]


def test_greedy_actions_are_predicts():
    model, observations = DQN("MlpPolicy", "CartPole-v1", seed=0), torch.linspace(-9, 9, 40).view(10, 4)
    expected = model.predict(observations.numpy(), deterministic=True)[0]
    np.testing.assert_array_equal(sb3.greedy_actions(model.q_net, observations), expected)


def test_minibatches_come_with_their_rows():
    buffer = PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8).learn(8).rollout_buffer
    pairs = list(sb3.minibatches_with(buffer, 3, lambda batch, rows: (batch, rows)))
    assert [len(rows) for _, rows in pairs] == [3, 3, 2] and "_get_samples" not in vars(buffer)
    for batch, rows in pairs:
        np.testing.assert_array_equal(batch.returns, buffer.returns[rows, 0])


def test_our_subclasses_use_and_override_only_what_their_parents_have():
    manager = Manager(argparse.Namespace(), "ppo", "CartPole-v1", "logs")
    for instance in (sb3_vr.STILE("MlpPolicy", "CartPole-v1"), sb3_vr.SVRDQN("MlpPolicy", "CartPole-v1"), manager):
        assert not private_members_missing(instance)
    assert all(hasattr(DQN, name) for name in ("_setup_model", "_on_step", "_sample_action", "_excluded_save_params"))
    assert all(hasattr(ExperimentManager, name) for name in vars(Manager) if not name.startswith("_"))


def test_config_text_is_read_among_the_zoos_names():
    assert zoo.evaluated("dict(activation_fn=nn.ReLU)") == {"activation_fn": torch.nn.ReLU}


@pytest.mark.parametrize(("algo", "env"), [("ppo", "CartPole-v1"), ("dqn", "PongNoFrameskip-v4")])
def test_a_stock_config_is_read_as_the_zoo_reads_it(algo, env):
    sb3_vr.register()
    manager = ExperimentManager(argparse.Namespace(), algo, env, "logs", hyperparams={"gamma": 0.5})
    assert type(manager) is Manager
    assert manager.read_hyperparameters() == ExperimentManager.read_hyperparameters(manager)


def test_a_users_subclass_of_the_manager_gets_our_configs():
    class Mine(ExperimentManager):
        pass

    sb3_vr.register()
    manager = Mine(argparse.Namespace(), "stile", "Hopper-v5", "logs")
    assert isinstance(manager, Mine) and manager.read_hyperparameters()[0]["policy"] == "MlpPolicy"


def test_a_zoo_from_its_git_clone_finds_our_configs(tmp_path):
    """A clone keeps ``hyperparams`` beside the package, and the zoo then looks for configs in another folder."""
    installed = Path(rl_zoo3.__file__).parent
    (tmp_path / "rl_zoo3").mkdir()
    for path in installed.iterdir():
        (tmp_path / ("" if path.name == "hyperparams" else "rl_zoo3") / path.name).symlink_to(path)
    command = [sys.executable, "-m", "sb3_vr", "train", "--algo", "svr_dqn", "--env", "CartPole-v1", "-n", "10"]
    output = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert str(shipped_config("svr_dqn")) in output

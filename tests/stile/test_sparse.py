"""STILE with restarts and with demonstrations, on tasks where PPO scores nothing."""

import pickle
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_vr import STILE, MiniGridView, VisitedStateReset, plot_starts
from sb3_vr.common.moments import Moments
from sb3_vr.common.plain_json import to_json
from sb3_vr.restarts.sparse.files import to_values
from sb3_vr.stile.demonstrations import Demonstrations
from sb3_vr.stile.exploration import progress
from sb3_vr.stile.units import fit_first_layers
from tests.restarts.sparse_tasks import Lock, Uphill
from tests.toy_envs import DICT, IMAGE, Noise

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|images)")


def stile(env, policy="MlpPolicy", **settings):
    return STILE(policy, env, **{"seed": 0, "device": "cpu", "n_steps": 512, "n_epochs": 2} | settings)


def score(model, env):
    return evaluate_policy(model, Monitor(env), 1)[0]


def uphill():
    return gym.wrappers.TimeLimit(Uphill(), 150)


@pytest.mark.parametrize(
    ("count", "vec_env"), [(1, DummyVecEnv), (2, DummyVecEnv), (2, partial(SubprocVecEnv, start_method="fork"))]
)
def test_one_line_opens_the_lock(count, vec_env):
    env = make_vec_env(Lock, count, wrapper_class=VisitedStateReset, vec_env_cls=vec_env)
    model = stile(env).learn(7000)
    assert score(model, Lock()) == 1 and model.logger.name_to_value["restart/path_cells"] == 14
    assert {episode["l"] for episode in model.ep_info_buffer if episode["r"]} <= set(range(14, 41))
    assert len(plot_starts(env).lines[0].get_xdata()) == 14
    env.close()


def test_paths_are_cloned_through_normalised_and_stacked_observations():
    def wrap(env):
        return VisitedStateReset(gym.wrappers.DtypeObservation(gym.wrappers.FlattenObservation(env), np.float32))

    model = stile(VecFrameStack(VecNormalize(make_vec_env(Lock, wrapper_class=wrap)), 2)).learn(7000)
    assert evaluate_policy(model, model.env, 1)[0] == 1


def test_progress_along_a_path_teaches_a_continuous_task():
    model = stile(VisitedStateReset(uphill()), n_epochs=10).learn(14_000)
    assert score(model, uphill()) == 1 and model.current_nu > 0


def test_progress_by_hand():
    distances, succeeded = np.array([9, 8.5, np.nan, 9, 1]), np.arange(5) == 4
    assert progress(distances, succeeded, False).tolist() == [0.5, 0, -0.5, 8, 5]
    assert progress(distances, succeeded, True)[-1] == 6


def bonus_in_locals(names, _):
    names["rewards"] += names["actions"]
    return True


@pytest.mark.parametrize(
    ("settings", "callback", "held"), [({}, None, True), ({"nu": 0}, None, False), ({}, bonus_in_locals, False)]
)
def test_the_policy_is_held_still_only_while_there_is_nothing_to_learn(settings, callback, held):
    model = stile(VisitedStateReset(Lock(500)), n_steps=1536, **settings)
    before = model.policy.parameters_to_vector()
    assert np.array_equal(model.learn(3000, callback).policy.parameters_to_vector(), before) == held


def test_first_layers_are_fitted_to_raw_units():
    policy, states = stile("CartPole-v1").policy, Moments(4)
    rows = np.random.default_rng(0).normal([0, 5, -9, 1], [0.01, 1, 9, 2], (50, 4)).astype(np.float32)
    states.update(rows)
    expected = policy.predict_values(torch.tensor(states.standardise(rows)))
    assert fit_first_layers(policy, states)
    torch.testing.assert_close(policy.predict_values(torch.tensor(rows)), expected, atol=1e-4, rtol=0)


def test_a_trained_policy_is_not_refitted():
    model = stile(VisitedStateReset(uphill()), learning_rate=0)
    model.set_parameters(stile(uphill(), seed=1).get_parameters())
    before = model.policy.parameters_to_vector()
    assert model.learn(8000).guidance.explorer.first_success
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), before)


@pytest.mark.parametrize("stitching", [None, False])
def test_the_search_survives_save_and_load(stitching, tmp_path):
    import minigrid  # noqa: F401

    def make():
        return VisitedStateReset(MiniGridView(gym.make("MiniGrid-MultiRoom-N2-S4-v0")))

    model = stile(make(), stitching=stitching).learn(5000)
    model.save(tmp_path / "model")
    loaded = STILE.load(tmp_path / "model", make(), device="cpu")
    explorer = loaded.guidance.explorer
    assert explorer.lessons and to_json(to_values(explorer)) == to_json(to_values(model.guidance.explorer))
    assert loaded.learn(1000).guidance.explorer is explorer and loaded.env.get_attr("restart_stats")[0].restarts
    assert PPO.load(tmp_path / "model", device="cpu").policy and pickle.dumps(model.guidance)


def test_states_that_only_a_pickle_could_hold_stay_out_of_files(tmp_path, caplog):
    model = stile(VisitedStateReset(uphill())).learn(2000)
    model.save(tmp_path / "model")
    assert "not the states to restart from" in caplog.text
    loaded = STILE.load(tmp_path / "model", VisitedStateReset(uphill()), device="cpu")
    assert loaded.guidance.explorer.cells_found == model.guidance.explorer.cells_found
    assert loaded.learn(1000).env.get_attr("restart_stats")[0].restarts


def test_demonstrations_are_imitated_saved_and_dropped_once_beaten(tmp_path):
    model = stile(Lock())
    model.add_demonstrations([Lock().demonstration()])
    model.save(tmp_path / "model")
    model = STILE.load(tmp_path / "model", Lock(), device="cpu").learn(1500)
    assert score(model, Lock()) == 1 and model.logger.name_to_value["stile/demonstrations"] == 1
    model.ep_info_buffer.extend([{"r": 1.0, "l": 14}] * 20)
    assert model.guidance.teach(model._current_update(), None) == {"stile/demonstrations": 0}


def test_cloning_eases_off_as_the_agent_catches_up():
    held = Demonstrations()
    held.add([([0], [0], [total]) for total in (4, 16)], Lock().observation_space, Lock().action_space)
    found = [held.still_ahead([score]) for score in (2, 6, 10)]
    assert [(len(ahead), lead) for ahead, lead in found] == [(2, 1), (1, 0.5), (0, 0)]


def test_a_minari_dataset(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    places, actions, rewards = Lock().demonstration()
    buffer = EpisodeBuffer(
        observations=places, actions=actions, rewards=rewards * 1.0, terminations=rewards, truncations=rewards & False
    )
    spaces = {name: getattr(Lock(), name) for name in ("observation_space", "action_space")}
    with pytest.warns():
        dataset = minari.create_dataset_from_buffers("lock/one-v0", [buffer], **spaces)
    model = stile(Lock())
    model.add_demonstrations(dataset)
    assert score(model.learn(1500), Lock()) == 1


@pytest.mark.parametrize(("policy", "space"), [("MultiInputPolicy", DICT), ("CnnPolicy", IMAGE)])
def test_demonstrations_in_other_spaces(policy, space):
    env = Noise(space, gym.spaces.Box(-2, 2, (2,)))
    model = stile(env, policy, n_steps=64)
    observations = [space.sample() for _ in range(5)]
    model.add_demonstrations([SimpleNamespace(observations=observations, actions=np.ones((4, 2)), rewards=[99] * 4)])
    before = model.predict(observations[0], deterministic=True)[0]
    assert (model.learn(128).predict(observations[0], deterministic=True)[0] > before).all()


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "no demonstrations"),
        ("lock/one-v0", "load_dataset"),
        ([{"observations": [0], "actions": [0]}], "with those names"),
        ([([0], [0], [1]), ([0, 1, 2], [0], [1])], r"Demonstration 1.*shape \(3,\)"),
        ([([0], [7], [1])], r"outside Discrete\(3\)"),
        ([([0], [0.5], [1])], "outside"),
        ([([0], [0], [np.nan])], "finite"),
    ],
)
def test_faulty_demonstrations_are_named_and_none_is_added(episodes, message):
    model = stile(Lock())
    with pytest.raises(ValueError, match=message):
        model.add_demonstrations(episodes)
    assert not model.guidance.demonstrations.episodes


def test_the_search_goes_on_past_a_first_small_reward():
    class Staged(Lock):
        def reset(self, **arguments):
            self.paid = False
            return super().reset(**arguments)

        def step(self, action):
            place, reward, *rest = super().step(action)
            first, self.paid = place == 7 and not self.paid, self.paid or place == 7
            return place, reward + 0.1 * first, *rest

    assert score(stile(VisitedStateReset(Staged(20))).learn(12_000), Staged(20)) == pytest.approx(1.1)

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_vr import STILE, EpisodicReward, plot_distances
from tests.devices import DEVICES
from tests.toy_envs import DICT, IMAGE, VECTOR, Noise

SMALL = {"n_steps": 64, "batch_size": 32, "n_epochs": 2, "seed": 0, "device": "cpu"}


def stile(env, policy="MlpPolicy", **settings):
    return STILE(policy, env, **(SMALL | {"synthesis_interval": 64} | settings))


def train_logs(model):
    return {key: value for key, value in model.logger.name_to_value.items() if key.startswith("train/")}


SET_UPS = [
    (lambda: "FrozenLake-v1", {}),
    (lambda: make_vec_env(lambda: Noise(DICT), 2), {"policy": "MultiInputPolicy"}),
    (lambda: Noise(VECTOR, spaces.MultiDiscrete([2, 3])), {"ent_coef": 0.1}),
    (lambda: Noise(VECTOR, spaces.MultiBinary(3)), {"ent_coef": 0.1}),
    (lambda: make_vec_env("Pendulum-v1", 2), {"use_sde": True, "sde_sample_freq": 4, "ent_coef": 0.1}),
    (lambda: Noise(VECTOR, VECTOR), {"use_sde": True, "ent_coef": 0.1, "policy_kwargs": {"full_std": False}}),
    (lambda: "CartPole-v1", {"ent_coef": 0.1, "clip_range": 0.01}),
    (lambda: make_vec_env("CartPole-v1", 2, wrapper_class=EpisodicReward), {"clip_range_vf": 0.01, "batch_size": 127}),
    (lambda: VecNormalize(make_vec_env("Pendulum-v1", 3, env_kwargs={"max_episode_steps": 25})), {"ent_coef": 0.1}),
    (lambda: Noise(VECTOR, VECTOR), {"target_kl": 1e-4, "normalize_advantage": False, "n_epochs": 5}),
]


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize(
    ("make_env", "settings"),
    [
        *SET_UPS,
        (
            lambda: Noise(VECTOR, VECTOR),
            {"use_sde": True, "sde_sample_freq": 4, "policy_kwargs": {"squash_output": True}},
        ),
        (lambda: Noise(spaces.Discrete(4), spaces.MultiDiscrete([2, 3])), {}),
        (lambda: Noise(IMAGE), {"policy": "CnnPolicy", "learning_rate": 1e-5}),
    ],
)
def test_nu_zero_is_stock_ppo(make_env, settings):
    stock = PPO(env=make_env(), **({"policy": "MlpPolicy"} | SMALL | settings)).learn(300)
    ours = stile(make_env(), nu=0, **settings).learn(300)
    torch.testing.assert_close(ours.policy.state_dict(), stock.policy.state_dict())
    assert train_logs(ours) == pytest.approx(train_logs(stock), abs=1e-5, rel=1e-4)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize(("make_env", "settings"), SET_UPS)
def test_the_numpy_path_equals_autograd(make_env, settings):
    fast = stile(make_env(), nu=0.6, stitching=False, **settings).learn(200)
    plain = stile(make_env(), nu=0.6, stitching=False, backend="torch", **settings).learn(200)
    assert [model.logger.name_to_value["backend/path"] for model in (fast, plain)] == ["numpy", "torch"]
    torch.testing.assert_close(fast.policy.state_dict(), plain.policy.state_dict())
    assert train_logs(fast) == pytest.approx(train_logs(plain), abs=1e-5, rel=1e-4)


def test_a_users_own_code_gets_images_in_the_layout_that_ppo_gives():
    def layouts(model):
        seen = set()
        model.policy.features_extractor.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].stride()))
        model.learn(64)
        return seen

    assert layouts(stile(Noise(IMAGE), "CnnPolicy")) == layouts(PPO("CnnPolicy", Noise(IMAGE), **SMALL))


def test_imitation_alone_learns_cartpole():
    """At nu=1 the true advantages never reach the policy."""
    model = STILE("MlpPolicy", "CartPole-v1", nu=1, n_steps=512, seed=0, device="cpu", stats_window_size=10).learn(
        10_000
    )
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > 80


def test_learns_from_a_reward_at_the_end():
    model = STILE(
        "MlpPolicy", EpisodicReward(gym.make("CartPole-v1")), n_steps=512, seed=0, device="cpu", stats_window_size=10
    )
    model.learn(10_000)
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > 120
    assert model.imitation.credit.active


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.filterwarnings("ignore:You are trying to run")
@pytest.mark.parametrize(
    ("policy", "make_env", "settings"),
    [
        ("MlpPolicy", lambda: Noise(spaces.Box(-1, 1, (2, 2)), spaces.Box(-2, 3, (2, 2))), {}),
        ("MlpPolicy", lambda: Noise(spaces.Discrete(5), spaces.MultiBinary(3)), {"metric": "linf"}),
        ("MlpPolicy", lambda: Noise(spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 2])), {}),
        ("MlpPolicy", lambda: Noise(spaces.MultiBinary(4), VECTOR), {"use_sde": True, "threshold": 1.0}),
        ("MlpPolicy", lambda: Noise(limit=np.inf, end_chance=0), {"horizon": 20}),
        ("MlpPolicy", lambda: Noise(limit=100, end_chance=0), {}),
        ("MlpPolicy", lambda: Noise(limit=1), {}),
        ("MlpPolicy", lambda: VecFrameStack(VecNormalize(make_vec_env(Noise, 2)), 3), {}),
        (
            "MlpPolicy",
            lambda: make_vec_env(Noise, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}),
            {},
        ),
        (
            "MultiInputPolicy",
            lambda: VecNormalize(make_vec_env(lambda: Noise(DICT), 2), norm_obs_keys=["position"]),
            {},
        ),
        ("CnnPolicy", lambda: VecFrameStack(make_vec_env(lambda: Noise(IMAGE)), 2), {"stitching": True}),
    ],
)
def test_every_kind_of_env(policy, make_env, settings, device):
    env = make_env()
    model = stile(env, policy, device=device, nu=0.3, **{"stitching": True} | settings).learn(256)
    env.close()
    logged = {key.removeprefix("stile/"): value for key, value in model.logger.name_to_value.items()}
    names = ["real_return", "stitched_return", "jump_share", "threshold", "discriminator_accuracy", "seconds"]
    assert np.isfinite([logged[name] for name in names]).all()
    assert model.current_nu > 0 and model.imitation_advantages.any()


def test_stitching_is_asked_for():
    assert stile(Noise()).imitation.stitcher is None


class Ramp(gym.Env):
    """Counts up by one. It is paid 10 a step, and meets its time limit after 50."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-0.5, 0.5, (1,))

    def reset(self, **_):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(1, self.count, np.float32), 10.0, False, self.count == 50, {}


def test_the_store_holds_what_the_env_saw():
    model = stile(VecNormalize(make_vec_env(Ramp, 2)), stitching=False).learn(256)
    assert len(model.imitation.store.trajectories) == 4
    for episode in model.imitation.store.trajectories:
        np.testing.assert_allclose(episode.states[:, 0], np.arange(51), atol=1e-4)
        assert episode.total == 500 and episode.truncated and not episode.terminated
        assert np.abs(episode.actions).max() == 1


def test_restarted_episodes_are_not_ranked():
    class Restarted(Ramp):
        def step(self, action):
            return *super().step(action)[:4], {"restarted": True}

    imitation = stile(Restarted()).learn(128).imitation
    assert imitation.store.size == 100 and not imitation.elites.trajectories


def test_callbacks_see_ppos_locals_and_may_stop():
    class Stop(BaseCallback):
        def _on_step(self):
            names = ("obs_tensor", "actions", "values", "log_probs", "clipped_actions", "new_obs", "rewards", "dones")
            self.seen = {name: (type(self.locals[name]), self.locals[name].shape) for name in names}
            return self.n_calls < 80

    ours, stock = Stop(), Stop()
    PPO("MlpPolicy", Ramp(), **SMALL).learn(200, stock)
    model = stile(Ramp(), stitching=False).learn(200, ours)
    assert ours.seen == stock.seen
    model.learn(128, reset_num_timesteps=False)
    assert {len(episode) for episode in model.imitation.elites.trajectories} == {50}


def assert_same_imitation(first, second):
    np.testing.assert_equal(first.imitation.state(), second.imitation.state())


def test_files_keep_the_imitation_side(tmp_path):
    model = stile(EpisodicReward(gym.make("CartPole-v1")), nu=0.4).learn(256)
    model.save(tmp_path / "stile")
    loaded = STILE.load(tmp_path / "stile", model.env, device="cpu")
    assert loaded.nu == 0.4 and loaded.imitation.elites.trajectories and loaded.imitation.credit.active
    assert_same_imitation(loaded, model)
    for source in (tmp_path / "stile", model.get_parameters()):
        other = stile("CartPole-v1", seed=1)
        other.set_parameters(source)
        assert_same_imitation(other, model)
    before = loaded.imitation.discriminator.state()["step"][0]
    assert loaded.learn(64, reset_num_timesteps=False).imitation.discriminator.state()["step"][0] > before


def test_files_cross_over_with_ppo(tmp_path):
    model = stile("CartPole-v1").learn(128)
    model.save(tmp_path / "stile")
    stock = PPO.load(tmp_path / "stile", model.env, device="cpu")
    torch.testing.assert_close(stock.get_parameters()["policy"], model.get_parameters()["policy"])
    assert {float(state["step"]) for state in stock.learn(64).policy.optimizer.state.values()} == {12}
    PPO("MlpPolicy", "CartPole-v1", **SMALL).learn(64).save(tmp_path / "ppo")
    assert STILE.load(tmp_path / "ppo", model.env, nu="5e-1", device="cpu").learn(128).current_nu == 0.5


def test_a_non_finite_reward_stops_training():
    model = stile(gym.wrappers.TransformReward(Ramp(), lambda _: np.nan))
    before = model.policy.parameters_to_vector()
    with pytest.raises(ValueError, match="not finite"):
        model.learn(64)
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nu": 1.5}, "nu=1.5"),
        ({"metric": "l1"}, "'l2', 'linf'"),
        ({"store_size": 10**10}, "GiB"),
        ({"n_steps": 0}, "n_steps=0"),
        ({"treshold": 1}, "Did you mean 'threshold'"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        stile("CartPole-v1", **settings)


def test_distance_plot(tmp_path):
    figure = plot_distances("CartPole-v1", n_steps=300, path=tmp_path / "distances.png")
    assert [sum(bar.get_height() for bar in axes.patches) for axes in figure.axes] == [300, 300, 300]
    assert (tmp_path / "distances.png").stat().st_size > 0


def test_settings_are_read_at_each_rollout():
    model = stile("CartPole-v1").learn(256)
    model.nu, model.n_elites, model.discriminator_lr, model.stitching = 0.9, 2, 1e-9, False
    weights = model.imitation.discriminator.state()["weights"]
    model.learn(128)
    assert model.current_nu == 0.9 and len(model.imitation.elites.trajectories) == 2 and not model.imitation.stitcher
    np.testing.assert_allclose(model.imitation.discriminator.state()["weights"], weights, atol=1e-6)
    model.nu = 0
    assert model.learn(64).current_nu == 0
    model.nu = 2
    with pytest.raises(ValueError, match="nu=2"):
        model.learn(64)


def test_another_env_is_not_taught_the_old_one(tmp_path):
    model = stile("CartPole-v1").learn(128)
    model.save(tmp_path / "model")
    model.set_env(VecNormalize(model.env))
    assert model.imitation.elites.trajectories
    model.set_env(gym.make("CartPole-v1"))
    assert not model.imitation.elites.trajectories and not model.imitation.store.size
    for env, kept in ((gym.make("CartPole-v1"), True), (Noise(model.observation_space, model.action_space), False)):
        loaded = STILE.load(tmp_path / "model", device="cpu")
        loaded.set_env(env)
        assert bool(loaded.learn(0).imitation.elites.trajectories) == kept


class Fee(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, rewards - 0.25, dones, infos


def charge_in_locals(names, _):
    names["rewards"] -= 0.25
    return True


def charge_in_buffer(names, _):
    names["rollout_buffer"].rewards[: names["n_steps"]][-1:] -= 0.25
    return True


@pytest.mark.parametrize(("wrap", "callback"), [(Fee, None), (None, charge_in_locals), (None, charge_in_buffer)])
def test_edited_rewards_reach_both_streams(wrap, callback):
    def train(algorithm, **settings):
        env = VecNormalize(make_vec_env(Ramp, wrapper_class=EpisodicReward), training=False)
        env.ret_rms.var = 10_000.0
        return algorithm("MlpPolicy", wrap(env) if wrap else env, **SMALL | {"n_steps": 256} | settings).learn(
            256, callback
        )

    ours = train(STILE, credit="none", standardize=False)
    np.testing.assert_allclose(ours.rollout_buffer.rewards, train(PPO).rollout_buffer.rewards, atol=1e-5)
    np.testing.assert_allclose(ours.imitation.store.trajectories[0].rewards, [-25] * 49 + [475], atol=1e-3)


def test_reused_info_dicts_keep_each_ending():
    class Refilling(Fee):
        def step_wait(self):
            *step, [info] = self.venv.step_wait()
            vars(self).setdefault("infos", [{}])[0].update(info)
            return *step, self.infos

    stored = stile(Refilling(make_vec_env(Ramp))).learn(128).imitation.store.trajectories
    assert [(each.truncated, each.terminated) for each in stored] == [(True, False)] * 2


def test_a_debugger_may_look_at_the_locals():
    def trace(frame, *_):
        frame.f_locals  # noqa: B018
        return trace if "sb3_vr" in frame.f_code.co_filename else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        assert stile("CartPole-v1", nu=0.25).nu == 0.25
    finally:
        sys.settrace(previous)

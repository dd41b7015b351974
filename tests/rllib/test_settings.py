import inspect
import subprocess
import sys

import pytest
from ray import tune
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner

import sb3_vr
from sb3_vr.rllib import STILEConfig, SVRDQNConfig
from sb3_vr.stile.settings import ImitationSettings
from tests.rllib.configs import small_dqn, small_ppo


def test_without_ray_the_error_names_the_extra():
    program = "import sys; sys.modules['ray'] = None; import sb3_vr.rllib"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "pip install 'sb3_vr[ray]'" in error.splitlines()[-1]


def test_names_and_defaults_are_those_of_sb3():
    parameters = inspect.signature(sb3_vr.SVRDQN).parameters.values()
    own = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY and not p.name.startswith("_")}
    del own["optimizer_class"]  # it gives SB3 a Double DQN baseline, which RLlib's DQN already is
    for name in ("defaults", "standardize", "target_average", "advantage_learning", "weight_decay", "use_masking"):
        del own[name]  # RLlib keeps its own loss and defaults
    del own["backend"]  # RLlib has no fast path
    model = sb3_vr.STILE("MlpPolicy", "CartPole-v1")
    for config, defaults in (
        (SVRDQNConfig(), own),
        (STILEConfig(), {name: getattr(model, name) for name in ImitationSettings.names()}),
    ):
        assert {name: config[name] for name in defaults} == defaults
        assert config.training(**defaults) is config


def test_settings_survive_copies_dicts_and_search_spaces():
    config = STILEConfig().training(horizon=50, lr=0.1).training(nu=tune.uniform(0, 1))
    copied = STILEConfig.from_dict(config.copy().to_dict() | {"nu": "5e-1"})
    assert (ImitationSettings.of(copied).horizon, ImitationSettings.of(copied).nu, copied.lr) == (50, 0.5, 0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: small_dqn(snapshot_evry=4), "no setting 'snapshot_evry'. Did you mean 'snapshot_every'"),
        (lambda: small_ppo(nu=0.5, num_epoch=4), "Did you mean 'num_epochs'"),
        (lambda: small_ppo().update_from_dict({"stiching": False}), "Did you mean 'stitching'"),
        (lambda: small_dqn(snapshot_size=16), "no larger than batch_size=16"),
        (lambda: small_dqn(correction=2), "correction=2 is not valid"),
        (lambda: small_dqn(advantage_learning=1), "advantage_learning=1 is not valid"),
        (lambda: small_dqn(rule="thesis"), "inner_batch_size=32 exceeds"),
        (lambda: small_ppo(stitching="false"), "without quotes"),
        (lambda: small_ppo().multi_agent(policies={"a", "b"}), "single agent"),
        (lambda: small_dqn().api_stack(False, False), "current API stack only"),
        (lambda: small_ppo().learners(learner_class=PPOTorchLearner), "derive it from sb3_vr.rllib.STILELearner"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make().validate()


@pytest.mark.parametrize(("stock", "make", "fix"), [(DQN, small_dqn, "class SVRDQN"), (PPO, small_ppo, "class STILE")])
def test_a_stock_algorithm_does_not_quietly_ignore_our_config(cluster, stock, make, fix):
    algo = stock(make().to_dict())  # as Tuner("DQN", param_space=config) would
    with pytest.raises(RuntimeError, match=fix):
        algo.train()
    algo.stop()

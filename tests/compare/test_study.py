import contextlib
import tempfile
from dataclasses import replace

import psutil
import pytest
import torch
import yaml

import sb3_vr
from sb3_vr.compare import plan
from sb3_vr.compare.cli import compare
from sb3_vr.compare.folder import Cell, Plan, StudyFolder, slug
from sb3_vr.compare.progress import Forecast
from sb3_vr.compare.provenance import describe
from sb3_vr.compare.study import StudyError, parse_study, read_study_file
from sb3_vr.dqn import defaults
from tests.compare.studies import TOY_ENVS, toy_study


def resolved(**study):
    return plan.resolve(parse_study(study))


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "study.yml"
    path.write_bytes(b"\xef\xbb\xbfenvs: {A: 1e5}\r\narms:\r\n  ppo: {optimizer_kwargs: {eps: 1e-5}}\r\n")
    task = parse_study(read_study_file(path)).tasks["A"]
    assert (task.n_timesteps, task.arms["ppo"].optimizer_kwargs) == (100_000, {"eps": 1e-5})


def test_a_repeated_arm_is_refused_with_its_line(tmp_path):
    (tmp_path / "study.yml").write_text("envs: [A]\narms:\n  ppo:\n  ppo: {optimizer: Adam}\n")
    with pytest.raises(StudyError, match=r"(?s)'ppo' is given twice.*line 4"):
        read_study_file(tmp_path / "study.yml")


def test_the_layers_of_an_arm():
    arm = {"hyperparams": {"a": 2}, "wrappers": "Y", "per_env": {"B": {"hyperparams": {"b": 3}}}}
    shared = {"hyperparams": {"a": 1, "b": 1}, "wrappers": ["X"]}
    tasks = parse_study({"envs": ["A", "B"], "all_arms": shared, "arms": {"ppo": arm}}).tasks
    assert [task.arms["ppo"].hyperparams for task in tasks.values()] == [{"a": 2, "b": 1}, {"a": 2, "b": 3}]
    assert tasks["A"].arms["ppo"].wrappers == ["X", "Y"]


def test_budgets_come_from_the_arm_the_env_the_study_or_the_config():
    arms = {"ppo": None, "own": {"algo": "ppo", "hyperparams": {"n_timesteps": 1}}}
    recipes = resolved(envs=[{"CartPole-v1": 2}, "Acrobot-v1"], arms=arms, n_timesteps=3)
    assert [recipe.hyperparams["n_timesteps"] for recipe in recipes.values()] == [2, 1, 3, 1]
    assert resolved(envs="CartPole-v1", arms="dqn")["CartPole-v1", "dqn"].hyperparams["n_timesteps"] == 50_000


def test_an_optimizer_goes_on_top_of_the_tuned_policy_kwargs():
    recipes = resolved(envs="CartPole-v1", arms={"dqn": None, "svrg": {"algo": "dqn", "optimizer": "SVRGAdam"}})
    stock, svrg = (recipe.hyperparams for recipe in recipes.values())
    assert svrg == stock | {"policy_kwargs": {"net_arch": [256, 256], "optimizer_class": sb3_vr.SVRGAdam}}


def test_one_arm_does_not_change_a_config_module_for_the_next(tmp_path, monkeypatch):
    (tmp_path / "my_config.py").write_text("hyperparams = {'default': {'policy': 'MlpPolicy', 'n_timesteps': 9}}")
    monkeypatch.syspath_prepend(tmp_path)
    arms = {"first": {"hyperparams": {"gamma": 0.5}}, "second": None}
    recipes = resolved(envs="CartPole-v1", all_arms={"algo": "ppo", "config": "my_config"}, arms=arms)
    assert "gamma" not in recipes["CartPole-v1", "second"].hyperparams


def test_the_baseline_is_the_stock_algorithm():
    sb3_vr.register()
    arms = {"stile": None, "svrg": {"algo": "ppo", "optimizer": "SVRGAdam"}, "ppo": None, "a2c": None}
    assert plan.default_baseline(parse_study({"envs": "A", "arms": arms})) == "ppo"


def second_arm(**keys):
    return {"arms": {"a2c": None, "other": {"algo": "a2c", **keys}}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"envs": ["Echo-v0", "Cartpole-v1"]}, "Did you mean 'CartPole-v1'"),
        ({"arms": ["a2c", "pop"]}, "algo='pop' is not valid"),
        ({"arms": ["a2c", "A2C"]}, "given twice"),
        ({"arms": {"a\x1b[0m": {"algo": "a2c"}}}, "printable"),
        ({"arms": ["a2c", "sac"]}, "Arm 'sac' on Echo-v0"),
        ({"arms": []}, "has no arms"),
        ({"seed": 3}, "Did you mean 'seeds'"),
        ({"seeds": [1, 1]}, "each seed once"),
        ({"seeds": 10**9}, "seeds=1000000000 is not valid"),
        ({"n_timesteps": 0}, "n_timesteps=0 is not valid"),
        ({"baseline": "ppo"}, "is not an arm"),
        ({"evaluation": {"episode": 3}}, "Did you mean 'episodes'"),
        ({"gym_packages": ["no_such_package"]}, "Cannot import 'no_such_package'"),
        (second_arm(optimiser="Adam"), "Did you mean 'optimizer'"),
        (second_arm(optimizer="SVRGAdma"), "Did you mean 'SVRGAdam'"),
        (second_arm(hyperparams={"gama": 0.9}), "Did you mean 'gamma'"),
        (second_arm(hyperparams={"gamma": "0,9"}), "gamma='0,9' is not valid"),
        (second_arm(hyperparams={"gamma": 99}), "gamma=99 is not valid"),
        (second_arm(hyperparams={"seed": 1}), "The study sets seed"),
        (second_arm(hyperparams={"env_kwargs": {"pay": 1}}), "train_env_kwargs"),
        (second_arm(policy_kwargs={"net_arc": [8]}), "net_arc"),
        (second_arm(wrappers=["VisitedStateRest"]), "VisitedStateReset"),
        (second_arm(wrappers=[{"MaskedReward": {"chance": 1}}]), "chance"),
        (second_arm(wrappers=[f"{TOY_ENVS}.HeadStartInDisguise"]), "cannot be scored on the true task"),
        (second_arm(config="missing.yml"), "missing.yml"),
        (second_arm(per_env={"Ecko-v0": {}}), "Did you mean 'Echo-v0'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_trained_or_written(tmp_path, capsys, changes, message):
    (tmp_path / "study.yml").write_text(yaml.safe_dump(toy_study(**changes)))
    assert compare([str(tmp_path / "study.yml"), "-o", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_settings_are_described_without_addresses():
    def schedule(start):
        return lambda progress: start * progress

    assert describe(schedule(1e-3)) == describe(schedule(1e-3)) != describe(schedule(1e-4))
    assert describe({"a": (1.0, torch.nn.ReLU)}) == {"a": [1, "torch.nn.modules.activation.ReLU"]}
    assert "0x" not in describe(object())


def test_slugs_are_safe_and_distinct():
    names = ["ppo", "a/b", "a-b", "a b", "..", ".", "CON", "nul.txt", "x.", "-rf", "é", "è", "x" * 200]
    slugs = list(map(slug, names))
    assert slugs[0] == "ppo" and len(set(slugs)) == len(names)
    assert all(each == slug(each) and each[0].isalnum() and "/" not in each and len(each) <= 60 for each in slugs)


def test_time_left_follows_each_arms_own_speed():
    quick, slow = (Cell("A", arm, {}, {"hyperparams": {"n_timesteps": 100}}, {}, []) for arm in ("quick", "slow"))
    forecast = Forecast([(quick, 0), (slow, 0), (quick, 1), (slow, 1)])
    forecast.advance(0, 0.0, now=0)
    forecast.advance(1, 0.0, now=0)
    assert forecast.seconds_left() is None
    forecast.advance(0, 0.5, now=5)
    forecast.advance(1, 0.25, now=5)
    assert forecast.seconds_left() == pytest.approx((5 + 15 + 10 + 20) / 2)


def test_functions_that_differ_in_an_operator_or_a_global_are_told_apart():
    def built(text, rate=1):
        return describe(eval(text, {"RATE": rate}))

    texts = ["lambda p: 1 - p", "lambda p: 1 + p", "lambda p: p - 1", "lambda p: RATE * p"]
    found = [*map(built, texts), built(texts[-1], rate=2)]
    assert len(set(map(str, found))) == 5 and built(texts[0]) == found[0]


def stored_study(path, cell):
    folder = StudyFolder(path)
    folder.save_result(cell, 0, {}, {})
    folder.write_plan(Plan([cell], cell.arm))
    return folder


def test_a_function_is_compared_by_its_bytecode_only_on_the_same_python(tmp_path):
    def cell(function, release=None):
        record = describe(function)
        record = {key + (release or "") * key.startswith("bytecode"): value for key, value in record.items()}
        return Cell("A", "a", {}, {"schedules": [record]}, {}, [0])

    folder = stored_study(tmp_path, cell(lambda p: 1 - p))
    assert folder.extend([cell(lambda p: 1 - p, "9")])[0].settings == cell(lambda p: 1 - p).settings
    with pytest.raises(StudyError, match="schedules was"):
        folder.extend([cell(lambda p: 1 + p)])


def test_the_built_models_defaults_are_recorded_and_guarded(tmp_path, monkeypatch):
    (tmp_path / "bare.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 9}")
    arm = {"config": str(tmp_path / "bare.yml"), "wrappers": "MaskedReward"}
    [recipe] = resolved(envs="CartPole-v1", arms={"svr_dqn": arm}).values()
    cell = plan.as_cell("svr_dqn", recipe, [0])
    names = ("batch_size", "n_steps", "target_update_interval", "MaskedReward.probability")
    assert [cell.defaults[name] for name in names] == [64, 3, 32, 0.9]
    folder = stored_study(tmp_path / "out", cell)
    monkeypatch.setitem(defaults._VECTORS, "n_steps", 1)
    with pytest.raises(StudyError, match="n_steps was 3 and is now 1"):
        folder.extend([plan.as_cell("svr_dqn", recipe, [0])])


def test_a_studys_env_kwargs_go_on_top_of_the_configs(tmp_path):
    (tmp_path / "c.YML").write_text("default: {policy: MlpPolicy, n_timesteps: 9, env_kwargs: {pay: 1, bonus: 2}}")
    study = toy_study(envs={"Echo-v0": {"env_kwargs": {"pay": 3}}}, arms={"a2c": {"config": str(tmp_path / "c.YML")}})
    assert resolved(**study)["Echo-v0", "a2c"].env_kwargs == {"pay": 3, "bonus": 2}


@pytest.mark.parametrize("arm", [{}, {"policy_kwargs": {"net_arc": [8]}}])
def test_a_rehearsal_deletes_no_open_file(arm, monkeypatch):
    [recipe] = resolved(**toy_study(arms={"a2c": arm})).values()
    still_open, cleanup = [], tempfile.TemporaryDirectory.cleanup

    def looking_first(folder):
        still_open.append([file for file in psutil.Process().open_files() if folder.name in file.path])
        cleanup(folder)

    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", looking_first)
    with contextlib.suppress(StudyError):
        plan.as_cell("a2c", recipe, [0])
    assert still_open == [[]]


def test_runs_of_format_1_with_the_default_mixture_are_not_mixed_with_todays_default(tmp_path):
    [recipe] = resolved(envs="CartPole-v1", arms={"a2c": {"wrappers": "VisitedStateReset"}}).values()
    cell = plan.as_cell("a2c", recipe, [0])
    folder = stored_study(tmp_path, replace(cell, defaults=cell.declared))
    (tmp_path / "study.json").write_text((tmp_path / "study.json").read_text().replace('"format": 2', '"format": 1'))
    with pytest.raises(StudyError, match="distribution was 'mixture' and is now 'auto'"):
        folder.extend([cell])

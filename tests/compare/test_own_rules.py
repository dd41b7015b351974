"""Arms that are fixed functions, and wrappers that belong to the task."""

import json

import gymnasium as gym
import pytest
import yaml

from sb3_vr import cli

HERE = "tests.compare.test_own_rules"


def balance(observation):
    return int(observation[2] + observation[3] > 0)


def push(_):
    return 1


def waver(_):
    return [0, 1]


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def run(folder, arms, **changes):
    study = {
        "envs": {"CartPole-v1": {"n_timesteps": 64, "wrappers": f"{HERE}.Doubled"}},
        "evaluation": {"points": 2, "episodes": 2, "final_episodes": 2, "max_episode_steps": 30},
        "all_arms": {"hyperparams": {"n_envs": 1}},
        "arms": arms,
    }
    (folder / "study.yml").write_text(yaml.safe_dump(study | changes, sort_keys=False))
    return cli.main(["compare", str(folder / "study.yml"), "-o", str(folder / "out"), "-j", "1"])


def test_a_rule_is_scored_on_the_task_with_its_wrappers(tmp_path):
    assert run(tmp_path, {"push": {"policy": f"{HERE}.push"}, "balance": {"policy": f"{HERE}.balance"}, "a2c": {}}) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    arms = summary["envs"]["CartPole-v1"]["arms"]
    assert summary["baseline"] == "a2c" and arms["balance"]["final"] == {"value": 60, "low": 60, "high": 60}
    assert arms["push"]["final"]["high"] <= 22 < summary["envs"]["CartPole-v1"]["random_score"]
    assert "All envs" not in (tmp_path / "out/report.html").read_text()
    assert not (tmp_path / "out/plots/overall.png").exists()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("MlpPolicy", "goes under hyperparams"),
        (f"{HERE}.absent", "absent"),
        (f"{HERE}.HERE", "not a function"),
        (f"{HERE}.waver", "no action of Discrete(2)"),
    ],
)
def test_a_bad_rule_is_refused_before_any_run(policy, message, tmp_path, capsys):
    assert run(tmp_path, {"rule": {"policy": policy}}) == 2
    assert message in capsys.readouterr().err

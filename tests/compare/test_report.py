import csv
import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from sb3_vr.compare import packing, wording
from sb3_vr.compare.analysis import analyse
from sb3_vr.compare.cli import report
from sb3_vr.compare.folder import StudyFolder
from tests.compare.studies import made_up_study

SPREAD = np.array([[-2.0], [-1], [0], [1], [2]])
SLOW, FAST = SPREAD + np.array([0, 25, 50, 75, 100]), SPREAD + np.array([0, 50, 100, 125, 150])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def sentences(folder, **options):
    analysis = analyse(folder, **options)
    return " ".join([*wording.cautions(analysis), *(sentence for _, sentence in wording.findings(analysis))])


def test_the_all_row_says_how_many_envs_a_figure_has(tmp_path):
    flat = np.zeros_like(SLOW)
    folder = made_up_study(tmp_path, {("A", "old"): SLOW, ("A", "new"): FAST, ("B", "old"): flat, ("B", "new"): FAST})
    [row] = wording.overall_table(analyse(folder)).rows
    assert sum(cell.endswith("(1 of 2 envs)") for cell in row) == 4


def test_a_report_with_a_known_answer(tmp_path, capsys):
    curves = {("A", "old"): SLOW, ("A", "new"): FAST, ("A", "same"): SLOW[::-1] + 0.1, ("A", "bad"): SLOW / 2}
    variance = {"grad_variance_plain": [None, 4, 4, 8, 8], "grad_variance_corrected": [None, 1, 1, 2, 2]}
    made_up_study(tmp_path, curves, seconds_per_point={"new": 3.0}, extra={"new": variance})
    assert report([str(tmp_path)]) == 0

    arms = json.loads((tmp_path / "summary.json").read_text())["envs"]["A"]["arms"]
    new = arms["new"]
    assert new["final"] == {"value": 150, "low": 148, "high": 152}
    assert (new["normalised"], new["variance_ratio"], new["comparison"]["improvement"]["value"]) == (1.5, 0.25, 1)
    assert (new["steps_to_target"]["value"], new["seconds_to_target"]["value"]) == (2000, 6)
    assert (new["steps_ratio"], new["seconds_ratio"]) == (0.5, 1.5)
    assert new["steps_ratio_interval"][0] <= 0.5 <= new["steps_ratio_interval"][1] < 1
    assert arms["bad"]["steps_to_target"]["value"] is None

    page, terminal = Page(tmp_path / "report.html"), capsys.readouterr().out
    for text in (
        "new is better than old",
        "bad is worse than old",
        "No clear difference between same and old",
        "never",
    ):
        assert text in page.text and text in terminal
    assert all(link.startswith(("data:image/png", "#")) for link in page.links)
    assert (tmp_path / "plots/env-A.png").read_bytes().startswith(b"\x89PNG")
    by_seed = [row for row in rows(tmp_path / "scores.csv") if row["arm"] == "new"]
    assert [float(row["final_score"]) for row in by_seed] == [148, 149, 150, 151, 152]
    assert [row["steps_to_target"] for row in by_seed] == ["3000", "3000", "2000", "2000", "2000"]
    assert len(rows(tmp_path / "curves.csv")) == 4 * 5 * 5


def test_mean_and_median_over_envs_and_a_loss_among_wins(tmp_path):
    factors = {"A": 0.5, "B": 1.5, "C": 2, "D": 6}
    curves = {
        (env, arm): SLOW * (factor if arm == "new" else 1) for env, factor in factors.items() for arm in ("old", "new")
    }
    folder = made_up_study(tmp_path, curves)
    (overall,) = analyse(folder).overall
    assert (overall.normalised_mean.value, overall.normalised_median.value) == (2.5, 1.75)
    assert overall.normalised_mean.low < 2.5 < overall.normalised_mean.high
    assert "new is better than old over 4 envs" in sentences(folder) and "worse on A." in sentences(folder)


def test_another_baseline_and_another_final_score(tmp_path):
    folder = made_up_study(tmp_path, {("A", "old"): SLOW, ("A", "new"): FAST})
    assert "old is worse than new" in sentences(folder, baseline="new")
    assert analyse(folder, final_share=0.5).envs[0].arms["new"].final.value == 137.5
    assert report([str(tmp_path), "--baseline", "nwe"]) == 2


def test_a_baseline_that_learned_nothing_is_pointed_out(tmp_path):
    folder = made_up_study(tmp_path, {("A", "old"): SLOW, ("B", "old"): SLOW[:, ::-1] + 10})
    assert "random or untrained play on B," in sentences(folder)


def test_a_win_with_more_steps_says_so(tmp_path):
    folder = made_up_study(tmp_path, {("A", "old"): SLOW, ("A", "new"): FAST}, steps_per_point={"new": 3000})
    assert "3.00x on A" in sentences(folder)


@pytest.mark.parametrize("missing", ["A/new/seed-4.json", "A/old/*", "*/*/*"])
def test_an_unfinished_study_claims_nothing(tmp_path, capsys, missing):
    made_up_study(tmp_path, {("A", "old"): SLOW, ("A", "new"): FAST})
    for path in (tmp_path / "results").glob(missing):
        path.unlink()
    assert report([str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert "unfinished" in out and "too few seeds" in out and "better" not in out
    assert "pending" in {row["status"] for row in rows(tmp_path / "scores.csv")}


def test_a_damaged_result_is_named_and_a_foreign_one_refused(tmp_path, capsys):
    folder = made_up_study(tmp_path, {("A", "old"): SLOW, ("A", "new"): FAST})
    result = tmp_path / "results/A/new/seed-1.json"
    content = result.read_text()
    result.write_text(content[:50])
    assert next(wording.failures(analyse(folder)))[0].startswith("new on A, seed 1: Its file is damaged")
    result.write_text(json.dumps(json.loads(content) | {"fingerprint": "other"}))
    assert report([str(tmp_path)]) == 2
    assert "other settings" in capsys.readouterr().err


def test_names_stay_text(tmp_path, capsys):
    names = ["<script>alert(1)</script>", '=HYPERLINK("x","y")', "../../[/bold] $\\frac{$ {{7*7}}", "_日本,語"]
    env = '"><img src=x onerror=alert(1)>/../..'
    out = tmp_path / "deep/er/out"
    made_up_study(out, {(env, name): SLOW for name in names})
    assert report([str(out)]) == 0
    page, terminal = Page(out / "report.html"), capsys.readouterr().out
    assert "script" not in page.tags and "x" not in page.links
    assert all(name in page.text and name in terminal for name in [*names, env])
    for table in ("scores.csv", "curves.csv"):
        assert {row["arm"] for row in rows(out / table)} == {names[0], f"'{names[1]}", *names[2:]}
    assert all(out in path.parents for path in tmp_path.rglob("*") if path.is_file())


def test_folders_that_cannot_be_read_are_refused(tmp_path, capsys):
    assert report([str(tmp_path)]) == 2
    assert "no study.json" in capsys.readouterr().err
    (tmp_path / "study.json").write_text('{"format": 3}')
    assert report([str(tmp_path)]) == 2
    assert "Upgrade sb3_vr" in capsys.readouterr().err


def test_a_folder_of_format_1_still_opens_and_needs_no_torch(tmp_path):
    stored = Path(__file__).with_name("format_1")
    assert len(analyse(StudyFolder(stored)).results) == 2
    code = "import sys; from sb3_vr.compare.cli import report; sys.exit(report(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, stored, "-o", tmp_path], check=True, capture_output=True)
    assert [row["status"] for row in rows(tmp_path / "scores.csv")] == ["finished", "finished"]


@pytest.mark.parametrize("name", ["summary.json", "study.json"])
def test_a_users_files_of_the_same_names_are_kept(name, tmp_path):
    stored, mine = Path(__file__).with_name("format_1"), {name: '{"my": "results"}', "scores.csv": "my,scores"}
    for each, text in mine.items():
        (tmp_path / each).write_text(text)
    assert report([str(stored), "-o", str(tmp_path)]) == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == mine
    assert [report([str(stored), "-o", str(tmp_path / "new")]) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("saved", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n"])
def test_one_file_brings_back_the_whole_study(tmp_path, saved):
    folder = made_up_study(tmp_path / "first", {("A", "old"): SLOW, ("A", "../new"): FAST})
    cell = folder.read_plan().cells[0]
    folder.result_file(cell, 0).unlink()
    folder.save_failure(cell, 0, "It diverged.")
    assert report([str(folder.path)]) == 0
    file = tmp_path / "sent.jsonl"
    file.write_bytes(saved((folder.path / "runs.jsonl").read_bytes()))
    assert report([str(file), "-o", str(tmp_path / "second")]) == 0
    for name in ("summary.json", "curves.csv", "runs.jsonl"):
        assert (tmp_path / "second" / name).read_bytes() == (folder.path / name).read_bytes()
    assert StudyFolder(tmp_path / "second").read_runs(cell).failed == {0: "It diverged."}


def test_unpacking_refuses_another_file_and_a_folder_in_use(tmp_path, capsys):
    folder = made_up_study(tmp_path / "first", {("A", "old"): SLOW})
    file = tmp_path / "sent.jsonl"
    file.write_bytes(packing.pack(made_up_study(tmp_path / "second", {("B", "old"): SLOW})))
    before = packing.pack(folder)
    assert report([str(file), "-o", str(folder.path)]) == 2 and packing.pack(folder) == before
    assert report([str(folder.path / "study.json"), "-o", str(tmp_path / "third")]) == 2
    assert "no runs.jsonl" in capsys.readouterr().err

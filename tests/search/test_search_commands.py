"""The commands, called in this process."""

import json
import re
import statistics

import numpy as np
import pandas as pd
import pytest

from starnet.cli.main import main
from starnet.models import load_model
from starnet.search import open_studies, open_study
from starnet.search.status import read_status
from starnet.studies.dashboard_notes import note

SEARCH = "search demo --preset paper-fast --members 6 --steps 10"


@pytest.fixture
def starnet(capsys):
    def run(command, status=0):
        assert main(command.split()) == status
        output = capsys.readouterr()
        return output.out if status == 0 else output.err

    return run


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def test_a_range_of_realisations_gives_a_study_each_and_a_summary(starnet):
    results = records(starnet(f"{SEARCH} --trials 2 --realisation 2-3 5 3 --study s --json"))
    assert [result["study"] for result in results] == ["s-2", "s-3", "s-5"]
    for result in results:
        assert result["rows_used"] == 500
        assert result["ate"]["low"] < result["ate"]["estimate"] < result["ate"]["high"]
        assert result["best"]["oob_r2"] == open_study(name=result["study"]).study.best_value
    pehe = [result["test"]["pehe"] for result in results]
    again = starnet(f"{SEARCH} --trials 2 --realisation 2 3 5 --study s")
    [row] = [line.split()[1:] for line in again.splitlines() if line.startswith("pehe")]
    expected = [statistics.mean(pehe), statistics.median(pehe), statistics.stdev(pehe) / 3**0.5]
    assert list(map(float, row)) == pytest.approx(expected, rel=1e-3)
    assert [len(study.entries()) for study in open_studies()] == [2, 2, 2]


def test_trials_fit_a_narrow_terminal_and_lose_no_column(starnet, monkeypatch):
    starnet(f"{SEARCH} --trials 2")
    piped = starnet("trials")
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    shown = starnet("trials")
    assert max(map(len, shown.splitlines())) <= 60 < max(map(len, piped.splitlines()))
    assert set(piped.split()) <= set(shown.split())


def test_a_study_goes_from_creation_to_deletion(starnet, tmp_path):
    assert "ready" in starnet(f"{SEARCH} --trials 6 --study s --workers 0")
    assert "No worker" in starnet("status")
    assert "No trial" in starnet("export", status=1)
    assert "finished (6 complete)" in starnet("worker")
    [status], trials = records(starnet("status --json")), records(starnet("trials --json"))
    assert status["trials"]["complete"] == len(trials) == 6
    assert [trial["oob_r2"] for trial in trials] == sorted(
        (trial["oob_r2"] for trial in trials), reverse=True
    )
    assert status["best"]["number"] == trials[0]["number"]
    assert len(starnet("trials --top 2").splitlines()) == 4

    starnet("export")
    assert load_model("s.starnet").oob_score_ == trials[0]["oob_r2"]
    starnet(f"export --trial {trials[-1]['number']} --out worst")
    assert load_model("worst").oob_score_ == trials[-1]["oob_r2"]
    assert "no trial 99" in starnet("export --trial 99", status=1)
    assert "overwritten" in starnet("export --out starnet.db", status=1)

    assert "differs in its seed" in starnet(f"{SEARCH} --study s --seed 1", status=1)
    assert "--study" in starnet("delete", status=1)
    starnet("delete --study s")
    assert "no studies" in starnet("status", status=1)


def test_deleting_many_realisations_must_be_asked_for(starnet):
    starnet(f"{SEARCH} --realisation 1 2 --study s --workers 0")
    assert "--realisations" in starnet("delete --study s", status=1)
    assert len(open_studies()) == 2
    assert starnet("delete --study s --realisations").count("Deleted") == 2


def test_a_table_is_searched_with_a_config(starnet, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "t": rng.integers(2, size=300)})
    table.assign(y=table.x + 3 * table.t + rng.normal(size=300)).to_csv("mine.csv", index=False)
    (tmp_path / "two.toml").write_text("members = 10\n[space]\nwidth = [1, 3]\n[training]\nsteps = 100")
    [result] = records(
        starnet("search mine.csv --treatment t --outcome y --covariates x --config two.toml --json")
    )
    assert result["ate"]["low"] < 3 < result["ate"]["high"]
    assert "test" not in result
    assert sorted(trial["width"] for trial in records(starnet("trials --json"))) == [1, 3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("nowhere.csv", "neither a file"),
        ("demo --realisation 1 999", "no 999"),
        ("demo --realisation 1-99999999999", "1 to 100"),
        ("demo --treatment t", "is for tables"),
        ("demo --preset papr", "Did you mean 'paper'"),
        ("demo --config absent.toml", "absent.toml"),
        ("demo --members 0", "members"),
        ("demo --steps 0", "steps"),
        ("demo --workers 100000", "workers"),
        ("demo --device cuda:99", "cuda"),
    ],
)
def test_bad_options_create_nothing(starnet, tmp_path, options, cause):
    assert cause in starnet(f"search {options}", status=1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("steepness", "keys"), [(4, {"ato", "note"}), (1e6, {"note"})])
def test_json_holds_only_what_overlap_supports(starnet, steepness, keys):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    table = {"x": x, "t": steepness * x > rng.logistic(size=600), "y": x + rng.normal(size=600)}
    pd.DataFrame(table).to_csv("mine.csv", index=False)
    columns = "--treatment t --outcome y --covariates x --accept x"
    [result] = records(starnet(f"search mine.csv {columns} --trials 1 --members 12 --steps 50 --json"))
    assert result["ate"] is None
    assert {"ato", "note"} & result.keys() == keys


def test_the_printed_test_error_is_the_answer_s(starnet):
    [result] = records(starnet("search demo --trials 3 --members 12 --steps 100 --json"))
    study = open_study()
    test = study.dataset().test
    outcomes = study.model().fit_.model.predict(test.x).outcomes
    assert result["test"]["pehe"] == pytest.approx(
        np.sqrt(np.mean((np.diff(outcomes)[:, 0] - test.truth["effect"]) ** 2))
    )


def test_each_arm_s_effect_and_the_answer_s_trials_are_shown(starnet):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=450), "t": rng.choice(["none", "a", "b"], 450)})
    table["y"] = table.x + table.t.map({"none": 0, "a": 2, "b": -3}) + rng.normal(size=450)
    table.to_csv("mine.csv", index=False)
    columns = "--treatment t --outcome y --covariates x --control none"
    printed = starnet(f"search mine.csv {columns} --trials 3 --members 30 --steps 100")
    effects = {arm: float(effect) for arm, effect in re.findall(r"ATE of '(\w)': (\S+)", printed)}
    assert effects == pytest.approx({"a": 2, "b": -3}, abs=0.4)
    assert "hold all together" in printed

    study = open_study()
    weights = {number: weight for number, weight in study.trial_weights_.items() if weight}
    [answer] = [line for line in printed.splitlines() if "Answer:" in line]
    assert answer in starnet("status").splitlines()
    assert {row["number"]: row["weight"] for row in records(starnet("status --json"))[0]["answer"]} == weights
    assert {
        row["number"]: row["weight"] for row in records(starnet("trials --json")) if row["weight"]
    } == weights
    text = note(study, *read_status([study]))
    assert f"{sum(table.t == 'none')} in none (the control), {sum(table.t == 'a')} in a" in text

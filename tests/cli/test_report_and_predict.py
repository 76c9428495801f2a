import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from starnet.cli.main import main
from starnet.models import load_model
from starnet.search import Spec, STARNetSearch
from starnet.studies import write_report

HOSTILE = "<script>window.hacked=1</script><a href='x'>dose</a>"
QUICK = ["--trials", "1", "--members", "24", "--steps", "200", "--jobs", "1"]
TABLES = Path(os.environ.get("STARNET_DATA", ""), "tables")
NHEFS = ["--treatment", "qsmk", "--outcome", "wt82_71", "--covariates"]
NHEFS_COVARIATES = "sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71"
real_data = pytest.mark.skipif(not TABLES.is_dir(), reason="STARNET_DATA has no tables")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A finished study of a table whose names and cells look like code, and its exported model."""
    folder = tmp_path_factory.mktemp("analysis")
    rng = np.random.default_rng(0)
    dose, treated = rng.normal(size=800), rng.random(800) < 0.5
    table = {
        "id": [f"{i:05}" for i in range(800)],
        HOSTILE: dose,
        "group": rng.choice(["=1+1", "<img src=x onerror='window.hacked=1'>", "01"], 800),
        "note": "=2+2",
        "arm": np.where(treated, "<b>new</b>", "control"),
        "gain": treated * (1 + 2 * dose) + rng.normal(size=800),
    }
    pd.DataFrame(table).to_csv(folder / "table.csv", index=False)
    columns = ["--treatment", "arm", "--outcome", "gain", "--covariates", "all", "--exclude", "id"]
    assert main(["search", str(folder / "table.csv"), *columns, *QUICK, *storage(folder)]) == 0
    assert main(["export", "--out", str(folder / "model"), *storage(folder)]) == 0
    return folder


def storage(folder):
    return ["--storage", f"sqlite:///{folder / 'study.db'}"]


def predict(folder, table, out, *options):
    return main(["predict", str(folder / "model"), str(table), "--out", str(out), *options])


def test_predictions_keep_the_rows_and_their_text(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("starnet.models.prediction_file._SLICE_ROWS", 300)
    assert predict(folder, folder / "table.csv", tmp_path / "out.csv") == 0
    table, written = (
        pd.read_csv(path, dtype={"id": str}) for path in (folder / "table.csv", tmp_path / "out.csv")
    )
    assert written["id"].equals(table["id"])
    assert set(written["note"]) == {"'=2+2"}
    expected = load_model(folder / "model").predict_table(table)
    np.testing.assert_allclose(written[expected.columns], expected, rtol=1e-5, atol=1e-6)


def test_only_unseen_categories_are_reported(folder, tmp_path, capsys):
    pd.DataFrame({"GROUP": ["1", "2"], HOSTILE: [0.5, 1]}).to_excel(tmp_path / "new.xlsx", index=False)
    assert predict(folder, tmp_path / "new.xlsx", tmp_path / "out.parquet", "--keep", "group") == 0
    assert "unseen in training in 1 rows ('2')" in capsys.readouterr().err
    assert pd.read_parquet(tmp_path / "out.parquet")["GROUP"].tolist() == ["1", "2"]


def test_predict_loses_no_file(folder, tmp_path, capsys):
    before = (folder / "table.csv").read_bytes()
    assert predict(folder, folder / "table.csv", folder / "table.csv") == 1
    assert "would be overwritten" in capsys.readouterr().err
    assert (folder / "table.csv").read_bytes() == before

    (tmp_path / "out.csv").write_text("earlier")
    (tmp_path / "model").write_bytes((folder / "model").read_bytes()[:-20])
    assert predict(tmp_path, folder / "table.csv", tmp_path / "out.csv") == 1
    assert "cut short" in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "earlier"


@pytest.fixture(scope="module")
def report(folder):
    """The page, and the heavy libraries that writing it imported."""
    arguments = ["report", "--by", "group", "--out", str(folder / "report.html"), *storage(folder)]
    code = f"""import sys, starnet.cli.main as cli
assert cli.main({arguments}) == 0
print(sorted({{'torch', 'numba'}} & sys.modules.keys()))"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    return folder / "report.html", printed.splitlines()[-1]


def test_the_report_imports_neither_torch_nor_numba(report):
    assert report[1] == "[]"


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_draws_offline_and_keeps_names_as_text(report):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(report[0].as_uri())
        page.wait_for_selector("#search-chart .point")
        assert (requests, errors) == ([report[0].as_uri()], [])
        assert page.locator(".js-plotly-plot .cartesianlayer").count() == page.locator("figure").count() >= 7
        assert page.evaluate("window.hacked") is None
        assert page.locator("main a, main img").count() == 0
        assert f"follows {HOSTILE} most closely" in page.inner_text("#drivers")
        assert "<script>window" in page.text_content("#drivers-chart")
        assert "<b>new</b>" in page.inner_text("#answer")


@pytest.mark.parametrize(
    ("rows", "steepness", "binary", "expected"),
    [
        (600, 4, False, "Overlap is too poor for the ATE"),
        (600, 1e6, False, "These data cannot answer the question"),
        (30, 0, False, "too few rows to tell"),
        (600, 0, True, "percentage points"),
    ],
)
def test_the_report_says_what_the_data_cannot_support(tmp_path, rows, steepness, binary, expected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2))
    treated, y = steepness * x[:, 0] > rng.logistic(size=rows), x[:, 0] + rng.normal(size=rows)
    search = STARNetSearch(n_trials=1, n_members=12, steps=50, n_jobs=1)
    write_report(
        search.fit(x, y > 0 if binary else y, treatment=treated, accept="x0"), tmp_path / "report.html"
    )
    page = (tmp_path / "report.html").read_text().partition("<body>")[2]
    assert expected in page
    assert ("Average effect (ATE)" in page) == (steepness == 0)


def test_a_constant_prediction_gets_no_chart_of_drivers(tmp_path):
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=(600, 2)), rng.random(600) < 0.5
    flat = Spec({"head_penalty": [100.0]}, members=12, training={"steps": 500})
    search = STARNetSearch(config=flat).fit(x, x[:, 0] + treated + rng.normal(size=600), treatment=treated)
    write_report(search, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "much the same effect for every row" in page
    assert "drivers-chart" not in page


def average_effect_of(name, arguments, folder, capsys):
    assert main(["search", str(TABLES / name), *arguments, *QUICK, "--json", *storage(folder)]) == 0
    return json.loads(capsys.readouterr().out)["ate"]


@real_data
def test_nhefs_gives_the_textbook_effect_from_either_file(tmp_path, capsys):
    text, workbook = (
        average_effect_of(name, [*NHEFS, NHEFS_COVARIATES], tmp_path, capsys)["estimate"]
        for name in ("NHEFS.csv", "NHEFS.xls")
    )
    assert 3.0 < text < 3.9
    assert workbook == pytest.approx(text, abs=1e-3)


@real_data
def test_nhefs_with_every_column_is_refused(tmp_path, capsys):
    assert main(["search", str(TABLES / "NHEFS.csv"), *NHEFS, "all", *storage(tmp_path)]) == 1
    message = capsys.readouterr().err
    assert "'seqn'" in message
    assert "'wt71', 'wt82'" in message


@real_data
@pytest.mark.parametrize(
    ("name", "arguments", "known"),
    [
        ("nsw_mixtape.dta", ["--treatment=treat", "--outcome=re78"], 1794),
        (
            "hillstrom.csv",
            [
                *("--treatment=segment", "--control=No E-Mail", "--treated=Mens E-Mail"),
                *("--outcome=visit", "--exclude=conversion,spend"),
            ],
            0.077,
        ),
    ],
)
def test_intervals_hold_the_results_of_experiments(tmp_path, capsys, name, arguments, known):
    effect = average_effect_of(name, [*arguments, "--covariates=all"], tmp_path, capsys)
    assert 0 < effect["low"] < known < effect["high"]

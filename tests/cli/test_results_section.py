import json
import shlex
import shutil
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import expit

from starnet.cli.main import main
from starnet.data import InputError
from starnet.search import STARNetSearch, open_study
from starnet.studies import report_figure, write_report
from starnet.studies.report.output import FIGURES

LONG = "answer_to_the_baseline_questionnaire_item_"
ARMS = ["usual care", "a weekly telephone call from a trained nurse", "{=1+1}"]
QUICK = ["--trials=1", "--members=12", "--steps=100", "--jobs=1"]
browser = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A weighted experiment with three arms, a binary outcome that is sometimes missing, and long names."""
    folder, rng, rows = tmp_path_factory.mktemp("results"), np.random.default_rng(0), 1800
    age, arm, answers = rng.integers(20, 80, rows), rng.integers(3, size=rows), rng.normal(size=(2, rows))
    risk = expit(answers[0] - 1 + (arm == 1) * (age - 35) / 15)
    table = {
        "age": age,
        f"{LONG}one": answers[0],
        f"{LONG}two": answers[1],
        "site": rng.choice(["north", "south"], rows),
        "arm": np.array(ARMS)[arm],
        "quit": np.where(rng.random(rows) < 0.05, np.nan, rng.random(rows) < risk),
        "weight": rng.uniform(1, 2, rows).round(2),
    }
    pd.DataFrame(table).to_csv(folder / "trial.csv", index=False)
    roles = [
        "--treatment=arm",
        "--control=usual care",
        "--outcome=quit",
        "--weights=weight",
        "--propensity=1/3,1/3,1/3",
    ]
    rest = ["--covariates=all", "--exclude=site", *QUICK]
    assert main(["search", str(folder / "trial.csv"), *roles, *rest, *storage(folder)]) == 0
    return folder


def storage(folder):
    return ["--storage", f"sqlite:///{folder / 'study.db'}"]


def report(folder, out, *options):
    return main(["report", "--out", str(out), *options, *storage(folder)])


def test_json_and_workbook_hold_what_python_gives(folder, tmp_path):
    options = ["--by=site", "--cuts=age=40,60", "--modifiers=age,site"]
    assert report(folder, "r.json", *options) == report(folder, "r.xlsx", *options) == 0
    found, study = json.loads((tmp_path / "r.json").read_text()), open_study(storage(folder)[1])
    effects = pd.DataFrame(found["effects"]).query("estimand == 'ATE'").set_index("arm")
    pd.testing.assert_frame_equal(effects[["low", "high"]], study.average_effects()[["low", "high"]])
    groups = pd.DataFrame(found["groups"]).set_index(["arm", "column"]).sort_index().loc[ARMS[1]]
    assert groups.loc["age", "group"].tolist() == ["under 40", "40 to under 60", "60 or more"]
    assert groups.loc["age", "p_interaction"].max() < 0.001 < groups.loc["site", "p_interaction"].min()
    assert sum(arm["rows"] for arm in found["arms"]) == groups.loc["site", "rows"].sum() == 1800
    assert {"AIPW", "Šidák's", "missing"} <= set(found["methods"].replace("(", " ").replace(";", " ").split())

    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    assert {cell.data_type for sheet in book for row in sheet for cell in row} <= {"n", "s", "b"}
    assert [cell.value for cell in book["modifiers"]["D"][1:]] == pytest.approx(
        [row["estimate"] for row in found["modifiers"]]
    )


def test_the_command_in_the_report_repeats_the_search(folder, tmp_path):
    assert report(folder, "r.json") == 0
    first = json.loads((tmp_path / "r.json").read_text())
    shutil.copy(folder / "trial.csv", tmp_path)
    assert main([*shlex.split(first["command"])[1:], "--jobs=1"]) == main(["report", "--out=again.json"]) == 0
    again = json.loads((tmp_path / "again.json").read_text())
    assert (again["data_sha256"], again["effects"]) == (first["data_sha256"], first["effects"])


def test_the_report_remembers_how_its_table_was_read(folder, tmp_path):
    table = pd.read_csv(folder / "trial.csv").query("arm != @ARMS[2]")
    table["chance"] = 0.49 + table.index % 3 / 100
    with pd.ExcelWriter("trial.xlsx") as book:
        table.head(300).to_excel(book, sheet_name="pilot", index=False)
        table.to_excel(book, sheet_name="main trial", index=False)
    columns = "--treatment=arm --outcome=quit --covariates=age --propensity=chance --accept=age"
    assert (
        main(["search", "trial.xlsx", "--sheet=main trial", "--control=usual care", *columns.split(), *QUICK])
        == 0
    )
    assert main(["report", "--out=r.json", "--by=site"]) == 0
    command = shlex.split(json.loads((tmp_path / "r.json").read_text())["command"])
    assert {"--sheet=main trial", "--propensity=chance", "--accept=age"} <= set(command)


def test_columns_come_only_from_the_studys_own_rows(folder, tmp_path, capsys):
    pd.read_csv(folder / "trial.csv").sort_values("age").to_csv("sorted.csv", index=False)
    assert report(folder, "r.json", "--by=site", "--table=sorted.csv") == 1
    assert "does not hold the study's rows" in capsys.readouterr().err
    assert report(folder, "r.json", "--by=quit") == 1
    assert "follow the outcome" in capsys.readouterr().err
    assert not (tmp_path / "r.json").exists()


@browser
def test_an_experiments_page_fits_a_phone_and_leaves_out_what_it_does_not_need(folder, tmp_path):
    from playwright.sync_api import sync_playwright

    assert report(folder, "r.html", "--by=site", "--better=higher") == 0
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = chromium.new_page(viewport={"width": 390, "height": 800})
        page.goto((tmp_path / "r.html").as_uri())
        page.wait_for_selector("#search-chart .point")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("[id^=sensitivity], [id^=overlap][id$=chart]").count() == 0
        assert f"{LONG}one" in page.text_content("#balance-arm1-chart")
        assert "percentage points" in page.text_content("#quintiles-arm1-chart")
        assert "Since higher is better" in page.inner_text("#answer")


@browser
def test_a_document_and_its_figures(folder, tmp_path):
    assert report(folder, "r.pdf", "--arm", ARMS[1], "--modifiers=age", "--figures=charts") == 0
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")
    assert "Average effect" in (tmp_path / "charts" / "curve1.svg").read_text()
    assert "All rows" in (tmp_path / "charts" / "forest.svg").read_text()


def test_each_figure_is_one_call(folder):
    study = open_study(storage(folder)[1])
    assert all(report_figure(study, name, "age", arm=ARMS[1]).data for name in FIGURES)
    with pytest.raises(InputError, match="arm="):
        report_figure(study, "balance")


def test_leaving_out_an_arm_is_not_missing_outcomes(folder, tmp_path):
    table = pd.read_csv(folder / "trial.csv").dropna()
    search = STARNetSearch(n_trials=1, n_members=12, steps=50, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        search.fit(table[["age"]], table["quit"], treatment=table["arm"], control=ARMS[0], treated=ARMS[1])
    write_report(search, "r.html", by=table["site"])
    page = (tmp_path / "r.html").read_text().partition("<body>")[2]
    assert "Effect by site" in page
    assert "no outcome" not in page.lower()
    assert "missing at random" not in page

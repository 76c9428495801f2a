import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from starnet.cli.main import main
from starnet.models import load_model
from starnet.models.prediction_file import load_policy

MANUAL = Path(__file__).parents[2] / "docs" / "decisions.md"
HILLSTROM = Path(os.environ.get("STARNET_DATA", ""), "tables", "hillstrom.csv").resolve()


@pytest.fixture
def files(fitted, customer_tables):
    fitted.save("model")
    for name, table in zip(("past.csv", "new.csv"), customer_tables, strict=True):
        table.assign(**{"<i>old</i>": table.age, "home": table.index // 2}).to_csv(name, index=False)


def test_a_saved_policy_recommends_arms_and_is_valued_on_new_rows(files, stored, customer_tables, capsys):
    terms = ["--cost", "<b>call</b>=1.5,letter=1", "--budget", "0.4", "--better", "lower", "--depth", "none"]
    assert main(["policy", "--storage", stored, *terms, "--out", "rule", "--json"]) == 0
    promised = json.loads(capsys.readouterr().out)["gain"]["nobody"]
    assert main(["evaluate", "rule", "new.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found == json.loads(Path("rule-evaluation.json").read_text())
    assert found["policy"]["gain"]["nobody"]["estimate"] == pytest.approx(promised["estimate"], abs=0.15)

    assert main(["predict", "rule", "new.csv", "--out", "list.csv"]) == 0
    arms = load_policy("rule").predict(customer_tables[1])
    assert pd.read_csv("list.csv")["recommended_arm"].tolist() == arms.tolist()
    assert main(["policy", "--storage", stored, *terms, "--out", stored.removeprefix("sqlite:///")]) == 1


def test_the_exported_model_is_the_answer_that_python_gives(fitted, stored, customer_tables):
    new, best = customer_tables[1], str(fitted.study_.best_trial.number)
    for options, model in (([], fitted), (["--trial", best], fitted.best_estimator_)):
        assert main(["export", "--storage", stored, "--out", "exported", *options]) == 0
        pd.testing.assert_frame_equal(load_model("exported").predict_table(new), model.predict_table(new))


def test_a_model_file_alone_knows_its_training_rows(files, capsys):
    assert main(["evaluate", "model", "past.csv"]) == 1
    assert "were trained on" in capsys.readouterr().err
    assert not list(Path().glob("*evaluation*"))


def test_the_json_beside_the_page_replaces_no_input(files):
    shutil.copy("model", "model.json")
    assert main(["evaluate", "model.json", "new.csv", "--out", "model.html"]) == 1
    assert Path("model.json").read_bytes() == Path("model").read_bytes()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_draws_offline_and_keeps_names_as_text(files):
    from playwright.sync_api import sync_playwright

    options = ["--compare", "<i>old</i>", "--arm", "<b>call</b>", "--cluster", "home", "--out", "page.html"]
    assert main(["evaluate", "model", "new.csv", *options]) == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(Path("page.html").resolve().as_uri())
        page.wait_for_selector("#calibration-chart .point")
        assert (len(requests), errors) == (1, [])
        assert "<i>old</i>" in page.text_content("#gain-chart")
        assert "<b>call</b>" in page.inner_text("#policy")
        assert "better than chance" in page.inner_text("#ranking")


@pytest.mark.skipif(not HILLSTROM.is_file(), reason="STARNET_DATA has no tables")
def test_the_tutorial_goes_from_the_file_to_a_mailing_list_within_the_budget():
    pd.read_csv(HILLSTROM, nrows=16_000).to_csv("hillstrom.csv", index=False)
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            for command in code.replace("\\\n", " ").splitlines():
                assert main(shlex.split(command)[1:]) == 0
    mailing = pd.read_csv("mailing-list.csv", index_col="customer")["recommended_arm"]
    assert mailing.index.tolist() == pd.read_csv("held-out.csv")["customer"].tolist()
    assert 0.22 < (mailing != "No E-Mail").mean() <= 0.25
    gain = json.loads(Path("mailing.json").read_text())["policy"]["gain"]["nobody"]
    assert 0 < gain["low"] < gain["high"] < 0.05

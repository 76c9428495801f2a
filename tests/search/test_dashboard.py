import dataclasses
import http.client
import json
import shutil
from urllib.parse import urlsplit

import optuna
import optuna_dashboard
import pytest
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import select

from benchmarks.dummy_worker import DummyObjective
from starnet.cli.main import main
from starnet.models import load_model
from starnet.search import Spec, delete_study, open_study, run_studies
from starnet.search.answer import Answer, store_answer
from starnet.search.status import read_status
from starnet.search.storage import tables
from starnet.search.workers.worker import Worker
from starnet.studies.dashboard_notes import annotate


@pytest.fixture
def study(sqlite_url, new_study, demo):
    dataset = dataclasses.replace(demo, source="<b>![a](b).csv")
    study = new_study(sqlite_url, dataset=dataset, trials=12, members=10, steps=5)
    assert run_studies([study]) == 12
    return study


@pytest.fixture
def address(study, sqlite_url, spawn):
    process = spawn(sqlite_url, "-m", "starnet.cli", "dashboard", "--study", "study", "--port", 0)
    return next(word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:"))


def request(address, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)
    connection.request(
        method, path, body and json.dumps(body), {"Content-Type": "application/json", **headers}
    )
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def figures(address, study_id=1):
    return json.loads(request(address, "GET", f"/api/studies/{study_id}")[1])["plotly_graph_objects"]


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
        yield page


def test_a_browser_shows_the_trials_the_answer_and_a_caption_that_is_fresh_and_whole(
    study, address, page, wait_until
):
    wait_until(lambda: figures(address))
    page.goto(address)
    points = page.locator("[id$=correlation] .subplot.xy .point")
    expect(points).to_have_count(12 + 1)  # and the best one's star
    expect(page.locator("[id$=answer]")).to_contain_text(f"The answer is trial {study.best().number}.")

    among = study.entries()
    store_answer(study, among, Answer({3: 0.25, 5: 0.75}, b"-", b"-"), {"test_pehe": 0.5})
    wait_until(lambda: "dashed" in str(figures(address)))
    page.reload()
    expect(page.locator("[id$=answer]")).to_contain_text("a blend of trials 5 (75%) and 3 (25%)")
    card, caption = page.locator("[id$=correlation]"), page.locator("[id$=correlation] .gtitle-subtitle")
    expect(caption).to_contain_text("dashed")
    outer, inner = card.bounding_box(), caption.bounding_box()
    assert outer["x"] <= inner["x"] < inner["x"] + inner["width"] <= outer["x"] + outer["width"]

    page.goto(f"{address}/smartSelection")
    expect(page.locator("tbody tr")).to_have_count(12)
    expect(page.locator("thead")).to_contain_text("test_pehe")
    page.goto(f"{address}/note")
    expect(page.get_by_text("<b>![a](b).csv, realisation 1")).to_be_visible()
    expect(page.get_by_text("a blend of trials 5 (75%) and 3 (25%)")).to_be_visible()


def test_a_browser_saves_a_note_twice_fails_a_trial_and_deletes_a_study(study, address, page, wait_until):
    study.study.ask()
    wait_until(lambda: figures(address))
    page.goto(f"{address}/note")
    for text in ("first", "second"):
        page.get_by_test_id("EditIcon").click()
        page.locator("textarea").first.fill(text)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("textarea")).to_have_count(0)
        assert optuna_dashboard.get_note(study.study) == text

    page.goto(f"{address}/trials?numbers=12")
    page.get_by_role("button", name="Fail Trial").click()
    expect(page.get_by_text("Successfully updated trial")).to_be_visible()
    assert study.study.trials[12].state.name == "FAIL"

    page.goto(address.partition("/studies")[0])
    page.get_by_label("delete study").click()
    page.get_by_role("button", name="Yes").click()
    expect(page.get_by_text("Success to delete")).to_be_visible()
    assert optuna.get_all_study_names(study.database.optuna) == []


def test_a_new_study_shows_nothing_of_a_deleted_one(study, address, sqlite_url, new_study):
    def importances():
        [summary] = json.loads(request(address, "GET", "/api/studies")[1])["study_summaries"]
        path = f"/api/studies/{summary['study_id']}/param_importances"
        return {axis["name"] for axis in json.loads(request(address, "GET", path)[1])["param_importances"][0]}

    assert "width" in importances()
    delete_study(study)
    run_studies([new_study(sqlite_url, Spec({"l1": list(range(12))}), members=2, steps=2)])
    assert importances() == {"l1"}


def test_a_running_study_is_renamed_without_losing_a_trial(address, study, sqlite_url, new_study):
    running, runs = new_study(sqlite_url, name="running", trials=5), []

    class Renaming(DummyObjective):
        def __call__(self, *arguments):
            path = f"/api/studies/{running.optuna_id()}/rename"
            runs.append(request(address, "POST", path, {"study_name": f"name {len(runs) % 4}"})[0])
            assert request(address, "POST", path, {"study_name": "study"})[0] == 400
            return super().__call__(*arguments)

    with Worker(running.database, lambda _: Renaming()).running() as worker:
        worker.serve([running])
    assert runs == [200] * 5
    assert [trial.state.name for trial in open_study(sqlite_url, "name 0").study.trials] == ["COMPLETE"] * 5


def test_it_serves_no_rows_and_survives_a_rename_and_a_deletion(study, address, sqlite_url, demo, wait_until):
    wait_until(lambda: figures(address))
    text = request(address, "GET", "/api/studies/1")[1]
    detail = json.loads(text)
    assert {"key": "test_pehe", "sortable": True} in detail["union_user_attrs"]
    assert detail["objective_names"] == ["oob_r2"]
    assert detail["has_intermediate_values"]
    assert not json.loads(request(address, "GET", "/api/meta")[1])["artifact_is_available"]
    assert not any(f"{value:.8f}"[:-1] in text for value in demo.y)
    assert request(address, "GET", "/api/studies", Host="elsewhere.invalid")[0] == 403

    renamed = json.loads(request(address, "POST", "/api/studies/1/rename", {"study_name": "new"})[1])
    wait_until(lambda: figures(address, renamed["study_id"]))
    assert main(["export", "--storage", sqlite_url, "--study", "new"]) == 0
    assert load_model("new.starnet").oob_score_ == study.best().score

    assert request(address, "DELETE", f"/api/studies/{renamed['study_id']}", {}) == (200, "{}")
    assert not study.database.read(lambda c: c.execute(select(tables.chunks.c.name)).all())


def test_a_note_of_the_user_s_own_is_kept(sqlite_url, new_study):
    study = new_study(sqlite_url)
    optuna_dashboard.save_note(study.study, "mine")
    annotate(study, *read_status([study]))
    assert optuna_dashboard.get_note(study.study) == "mine"

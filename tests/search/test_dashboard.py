import dataclasses
import http.client
import json
import shutil
from urllib.parse import urlsplit

import optuna_dashboard
import pytest
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import select

from starnet.cli.main import main
from starnet.models import load_model
from starnet.search import run_studies
from starnet.search.storage import tables
from starnet.studies.dashboard import annotate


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


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_the_trials_the_figure_and_the_note(study, address, wait_until):
    wait_until(lambda: figures(address))
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
        page.goto(address)
        points = page.locator("[id$=correlation] .subplot.xy .point")
        expect(points).to_have_count(12 + 1)  # and the best one's star
        page.goto(f"{address}/smartSelection")
        expect(page.locator("tbody tr")).to_have_count(12)
        expect(page.locator("thead")).to_contain_text("test_pehe")
        page.goto(f"{address}/note")
        expect(page.get_by_text("<b>![a](b).csv, realisation 1")).to_be_visible()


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

    assert (
        request(
            address, "DELETE", f"/api/studies/{renamed['study_id']}", {"remove_associated_artifacts": True}
        )[0]
        == 204
    )
    wait_until(lambda: not study.database.read(lambda c: c.execute(select(tables.chunks.c.name)).all()))


def test_a_note_of_the_user_s_own_is_kept(sqlite_url, new_study):
    study = new_study(sqlite_url)
    optuna_dashboard.save_note(study.study, "mine")
    annotate(study, with_figure=False)
    assert optuna_dashboard.get_note(study.study) == "mine"

import json
import os
import re
import shutil

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import IntDistribution
from optuna.trial import TrialState, create_trial
from playwright.sync_api import sync_playwright

from starnet.cli.main import main
from starnet.data.errors import InputError, StarnetError
from starnet.studies.correlation.analysis import correlate

needs_browser = pytest.mark.skipif(
    not (os.environ.get("BROWSER_PATH") or any(map(shutil.which, ["chromium", "google-chrome"]))),
    reason="no Chrome or Chromium",
)


def study_of(scores, name="study", pruned=0, **attributes):
    """A study whose trial k has width k + 1, and the k-th value of each attribute."""
    study = optuna.create_study(study_name=name, direction="maximize")
    for k, score in enumerate(scores):
        values = {key: float(column[k]) for key, column in attributes.items()}
        axis = {"params": {"width": k + 1}, "distributions": {"width": IntDistribution(1, 999)}}
        study.add_trial(create_trial(value=float(score), user_attrs=values, **axis))
    study.add_trials([create_trial(state=TrialState.PRUNED, value=-9.0)] * pruned)
    return study


@pytest.fixture
def noisy():
    scores = np.random.default_rng(0).uniform(0.5, 0.9, 50)
    errors = 2 - 2 * scores + np.random.default_rng(1).normal(0, 0.1, 50)
    return scores, errors, study_of(scores, test_pehe=errors, test_ate_error=errors / 4)


def test_r_over_all_trials_and_over_the_top_tenth(noisy):
    scores, errors, study = noisy
    top = np.argsort(scores)[-5:]
    table = correlate(study).correlations
    assert table[["subset", "trials"]].to_numpy().tolist() == [["all", 50], ["top 10%", 5]]
    expected = [np.corrcoef(scores, errors)[0, 1], np.corrcoef(scores[top], errors[top])[0, 1]]
    assert table.pearson.tolist() == pytest.approx(expected)


def test_realisations_are_never_pooled():
    scores = np.linspace(0, 0.1, 8)
    low, high = (study_of(scores + shift, f"s{shift}", test_pehe=10 * shift - scores + 1) for shift in (0, 1))
    table = correlate([low, high]).correlations
    assert table[table.subset == "all"].pearson.tolist() == pytest.approx([-1, -1])


def test_each_criterion_chooses_in_its_own_direction():
    study = study_of([0.9, 0.8, 0.7, 0.6], test_pehe=[2, 1, 4, 5], r_loss=[2, 1, 3, 4], dr_loss=[4, 3, 1, 2])
    table = correlate(study).selection.set_index("criterion")
    assert table.regret.to_dict() == {"OOB R²": 1, "R-loss": 0, "DR loss": 3, "at random": 2}
    assert table.spearman["R-loss"] == pytest.approx(1)


def test_regret_of_a_metric_where_higher_is_better():
    study = study_of([0.9, 0.8], test_auc=[0.7, 0.75], test_pehe=[1, 2])
    assert correlate(study).selection.regret[0] == pytest.approx(0.05)
    assert correlate(study, metric="pehe").selection.regret[0] == 0


def test_pruned_trials_are_left_out_and_announced(noisy):
    scores, errors, unpruned = noisy
    analysis = correlate(study_of(scores, pruned=7, test_pehe=errors))
    pd.testing.assert_frame_equal(analysis.correlations, correlate(unpruned).correlations)
    assert "pruning stopped 7" in analysis.notices[0]
    assert "Pruning" in analysis.figure().layout.title.subtitle.text
    assert correlate(unpruned).notices == []


def test_pruned_trials_with_a_test_score_are_shown_apart_and_the_answer_beside_them():
    study = study_of([0.9], test_pehe=[1.0])
    study.add_trials(
        create_trial(state=TrialState.PRUNED, value=0.8 - k / 10, user_attrs={"test_pehe": 2.0 + k})
        for k in range(4)
    )
    study.set_user_attr("answer", {"weights": {0: 0.7, 1: 0.3}, "oob_r2": 0.91, "test_pehe": 0.75})
    analysis = correlate(study)
    table = analysis.correlations.set_index("subset")
    assert table.trials.to_dict() == {"all": 1, "top 10%": 1, "with pruned": 5}
    assert table.pearson["with pruned"] == pytest.approx(-1)
    assert analysis.selection.set_index("criterion").regret["the answer"] == -0.25
    figure = analysis.figure()
    assert [trace.y for trace in figure.data if trace.marker.symbol == "circle-open"] == [(2, 3, 4, 5)]
    assert [shape.y0 for shape in figure.layout.shapes] == [0.75]
    assert figure.layout.yaxis.range[0] < 0.75


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_has_a_title_and_fits_a_phone(noisy, tmp_path):
    path = correlate(noisy[2]).export(tmp_path / "plot.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(path.as_uri())
        assert page.title() == "Test PEHE against out-of-bag R²"
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        main_panel, inset = (
            page.locator(f".narrow .subplot.{name}").bounding_box() for name in ("xy", "x2y2")
        )
        assert min(main_panel["width"], inset["width"]) > 300
        assert inset["y"] > main_panel["y"] + 200


def test_a_missing_r_is_explained():
    analysis = correlate(study_of([0.5], test_pehe=[1]))
    assert analysis.correlations.pearson.isna().all()
    assert "at least 4" in analysis.notices[0]
    assert "no r from 1 trial" in analysis.figure().layout.annotations[0].text


def test_data_without_a_truth_is_said_to_have_none(noisy):
    with pytest.raises(InputError, match="table has no ground truth"):
        correlate(study_of([0.5, 0.6], "table"))
    assert "no ground truth" in correlate([noisy[2], study_of([0.5], "table")]).notices[-1]


def test_bad_requests_name_the_way_out(noisy):
    study = noisy[2]
    with pytest.raises(InputError, match="Choose from pehe, ate_error"):
        correlate(study, metric="auc")
    with pytest.raises(InputError, match="no test metric in common"):
        correlate([study, study_of([0.1], "jobs", test_policy_risk=[0.2])])
    with pytest.raises(InputError, match="top share"):
        correlate(study, top_share=10)
    with pytest.raises(InputError, match="no completed trial"):
        correlate(study_of([]))
    with pytest.raises(InputError, match=r"\.html"):
        correlate(study).export("plot.bmp")


def test_the_figure_shows_every_trial_with_its_settings_and_an_inset(noisy):
    scores, _, study = noisy
    dots = [t for t in correlate(study).figure().data if t.hovertext and len(t.hovertext) > 1]
    assert [(trace.xaxis, len(trace.x)) for trace in dots] == [("x", 50), ("x2", 5)]
    assert dots[1].x == tuple(np.sort(scores)[:-6:-1])
    assert f"width: {scores.argmax() + 1}" in dots[1].hovertext[0]


def test_many_studies_are_drawn_small_without_insets(noisy):
    scores, errors, _ = noisy
    figure = correlate([study_of(scores, f"s{k}", test_pehe=errors) for k in range(6)]).figure()
    assert len({trace.xaxis for trace in figure.data}) == len(figure.layout.annotations) == 6


def test_names_stay_text_in_the_page_and_the_csv(tmp_path):
    analysis = correlate(study_of([0.1, 0.2], "=1<a href='x'>b</a>", test_pehe=[2, 1]))
    assert "<a" not in json.dumps(analysis.figure().to_dict(), default=str)
    page = analysis.export(tmp_path / "plot.html").read_text(encoding="utf-8")
    assert not re.search(r"<script[^>]* src=", page)
    assert '"showSendToCloud": false' in page
    table = pd.read_csv(analysis.export(tmp_path / "trials.csv"))
    assert table.study[0].startswith("'=")
    assert table[["width", "oob_r2", "test_pehe"]].to_numpy().tolist() == [[2, 0.2, 1], [1, 0.1, 2]]


@needs_browser
@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")])
def test_static_images(noisy, tmp_path, kind, start):
    assert correlate(noisy[2]).export(tmp_path / f"plot.{kind}").read_bytes().startswith(start)


def test_without_a_browser_the_error_says_what_to_install(noisy, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "absent"))
    with pytest.raises(StarnetError, match="apt install chromium"):
        correlate(noisy[2]).export(tmp_path / "plot.png")
    assert not list(tmp_path.iterdir())


def test_search_then_correlate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STARNET_STORAGE", raising=False)
    search = "search demo --realisation 1 2 --preset paper-fast --trials 4 --members 3 --steps 10"
    assert main(search.split()) == 0
    capsys.readouterr()
    assert main(["correlate"]) == 0
    assert "Pearson r" in capsys.readouterr().out
    assert "Demo (simulated), realisation 2" in (tmp_path / "correlation.html").read_text(encoding="utf-8")
    assert main(["correlate", "--json", "--out", "trials.csv"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert {row["criterion"] for row in printed["selection"]} == {"OOB R²", "R-loss", "DR loss", "at random"}
    assert len(pd.read_csv("trials.csv")) == 8

import logging
import pickle
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import alembic  # noqa: F401 (its first import gives its logger a handler)
import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from starnet.data.errors import DataWarning, InputError
from starnet.data.prepare import prepare
from starnet.models import BaggedSTARNet, load_model
from starnet.models.final_stage.sweep import compiled_sweep
from starnet.models.inference.selection_losses import selection_losses
from starnet.models.nuisance.nuisances import Nuisances
from starnet.models.settings import training_work
from starnet.models.training.kernel.entry import compiled_steps
from starnet.search import Spec, STARNetSearch, delete_study, open_study, run_studies

SMALL = {"config": Spec({"width": [2, 4, 8]}), "n_members": 12, "steps": 150}


def simulate(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    treated = rng.random(rows) < 1 / (1 + np.exp(-X.a))
    effect = 2 + X.b
    return X, X.a + treated * effect + rng.normal(0, 0.3, rows), treated, effect


X, Y, T, EFFECT = simulate(400)
X_TEST, _, _, EFFECT_TEST = simulate(100, seed=1)


@pytest.fixture(scope="module")
def search():
    return STARNetSearch(**SMALL).fit(X, Y, treatment=T, test=(X_TEST, EFFECT_TEST))


def test_it_recovers_the_effects(search):
    pehe = np.sqrt(np.mean((search.effect(X_TEST) - EFFECT_TEST) ** 2))
    assert pehe < 0.5 * EFFECT_TEST.std()
    assert search.study_.best_trial.user_attrs["test_pehe"] == pytest.approx(pehe, rel=1e-4)
    assert EFFECT.corr(pd.Series(search.oob_effect_)) > 0.8
    average = search.average_effect()
    assert average.estimand == "ATE"
    assert average.estimate == pytest.approx(EFFECT.mean(), abs=0.2)
    assert search.group_effects("b").estimate.is_monotonic_increasing


def test_it_answers_as_the_best_bag_trained_alone(search, tmp_path):
    settings = search.best_estimator_.get_params() | search.best_params_
    alone = BaggedSTARNet(**settings).fit(X, Y, treatment=T)
    assert alone.oob_score_ == search.best_score_
    np.testing.assert_array_equal(alone.oob_outcomes_, search.oob_outcomes_)
    np.testing.assert_allclose(alone.effect_interval(X_TEST, 0.8), search.effect_interval(X_TEST, 0.8))
    np.testing.assert_allclose(alone.potential_outcomes(X_TEST), search.potential_outcomes(X_TEST))
    search.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        load_model(tmp_path / "model").predict_table(X_TEST), search.predict_table(X_TEST)
    )


def test_the_truth_plays_no_part_in_the_search(search):
    misled = STARNetSearch(**SMALL).fit(X, Y, treatment=T, test=(X_TEST * 9, -EFFECT_TEST))
    assert [(t.params, t.value) for t in misled.study_.trials] == [
        (t.params, t.value) for t in search.study_.trials
    ]


def test_completed_trials_carry_their_losses_and_stages(search):
    assert type(search.study_) is optuna.Study
    for trial in search.study_.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        assert {"seconds", "r_loss", "dr_loss", "test_pehe", "test_ate_error"} <= set(trial.user_attrs)
        assert list(trial.intermediate_values) == [8]


def test_both_losses_prefer_the_true_effects():
    dataset = prepare(X, Y, T)
    nuisances = Nuisances.fit(dataset)

    def losses(effect):
        return np.array([*selection_losses(dataset, nuisances, np.column_stack([0 * Y, effect])).values()])

    assert (losses(EFFECT) < losses(0 * EFFECT + 2)).all()
    assert (losses(0 * EFFECT + 2) < losses(0 * EFFECT)).all()
    assert losses(EFFECT)[0] == pytest.approx(0.3**2, abs=0.05)


def test_it_leaves_no_file_output_or_change_behind(tmp_path, monkeypatch, capfd):
    compiled_steps(), compiled_sweep()  # compiling is announced, once
    capfd.readouterr()

    def state():
        loggers = [logging.getLogger(name) for name in ("", "optuna", "alembic", "starnet")]
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return [(logger.level, list(logger.handlers)) for logger in loggers], handlers

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = state()
    with ThreadPoolExecutor() as elsewhere:  # not every notebook runs code in the main thread
        fitted = elsewhere.submit(
            clone(STARNetSearch(n_trials=3, n_members=6, steps=20)).fit, X, Y, treatment=T
        ).result()
    assert len(fitted.study_.trials) == 3
    assert state() == before
    assert list(tmp_path.iterdir()) == []
    assert capfd.readouterr() == ("", "")


def test_levels_clusters_and_dropped_rows_pass_through(sqlite_url):
    arms, outcome = T.map({True: "new", False: "old"}), Y.mask(Y.index == 5)
    with pytest.warns(DataWarning):
        fitted = STARNetSearch(storage=sqlite_url, **SMALL).fit(
            X, outcome, treatment=arms, control="new", treated="old", cluster=X.index // 2
        )
    assert fitted.oob_effect_.shape == (400,)
    assert np.isnan(fitted.oob_effect_[5])
    assert fitted.average_effect().estimate == pytest.approx(-2, abs=0.3)
    assert open_study(sqlite_url).dataset().cluster.max() == 199


def test_a_timeout_ends_with_one_model_and_can_be_resumed(sqlite_url):
    search = STARNetSearch(storage=sqlite_url, timeout=0, **SMALL)
    assert len(search.fit(X, Y, treatment=T).study_.trials) == 1
    assert len(search.set_params(timeout=None).fit(X, Y, treatment=T).study_.trials) == 3


def test_a_pruned_trial_is_charged_for_the_members_it_trained(sqlite_url):
    portfolio = [{"l2": 0.001}, {"l2": 100.0}]
    spec = Spec(
        {"l2": [0.001, 100.0]}, portfolio=portfolio, pruning={"8": 0.5}, members=32, training={"steps": 100}
    )
    STARNetSearch(config=spec, storage=sqlite_url).fit(X, Y, treatment=T)
    study = open_study(sqlite_url)
    complete, pruned = study.entries()
    assert (complete.state, pruned.state) == ("COMPLETE", "PRUNED")
    assert pruned.work == training_work(spec.settings(pruned.params), study.dataset(), 8) < complete.work


@pytest.mark.parametrize("kind", ["single", "boosted"])
def test_other_kinds_of_estimator_run_as_studies(sqlite_url, new_study, kind):
    study = new_study(sqlite_url, Spec({"width": [4]}, estimator=kind, members=8, training={"steps": 150}))
    assert run_studies([study]) == 1
    assert 0.5 < study.best().score < 1
    assert "test_pehe" in study.best_trial().user_attrs
    assert type(study.model()).__name__ == {"single": "STARNet", "boosted": "BoostedSTARNet"}[kind]


@pytest.mark.parametrize(
    "options",
    [{"preset": "fast"}, {"n_trials": 0}, {"workers": -1}, {"timeout": -1}, {"n_jobs": 0}, {"device": "tpu"}],
)
def test_a_wrong_option_is_refused_before_anything_is_created(options, sqlite_url, tmp_path):
    search = STARNetSearch(storage=sqlite_url, **options)
    with pytest.raises(InputError):
        search.fit(X, Y, treatment=T)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(NotFittedError):
        search.effect(X)


def test_the_winner_of_a_race_is_the_bag_that_would_be_trained_in_one_go():
    spec = Spec({"width": [2, 4, 8]}, race={"8": 2, "24": 1}, members=30, training={"steps": 100})
    search = STARNetSearch(config=spec).fit(X, Y, treatment=T, test=(X_TEST, EFFECT_TEST))
    assert sorted(len(trial.intermediate_values) for trial in search.study_.trials) == [1, 2, 2]
    assert all("test_pehe" in trial.user_attrs for trial in search.study_.trials)
    alone = clone(search.best_estimator_).fit(X, Y, treatment=T)
    np.testing.assert_allclose(alone.oob_outcomes_, search.oob_outcomes_, atol=1e-5)


def test_a_stored_study_answers_as_the_fitted_search(sqlite_url):
    with pytest.warns(DataWarning):
        fitted = STARNetSearch(storage=sqlite_url, **SMALL).fit(X, Y.mask(Y.index == 5), treatment=T)
    stored = open_study(sqlite_url)
    assert (stored.best_params_, stored.average_effect()) == (fitted.best_params_, fitted.average_effect())
    np.testing.assert_array_equal(stored.oob_effect_, fitted.oob_effect_)
    pd.testing.assert_frame_equal(stored.predict_table(X_TEST), fitted.predict_table(X_TEST))
    pd.testing.assert_frame_equal(stored.group_effects(X.c > 0), fitted.group_effects(X.c > 0))
    with pytest.raises(InputError, match="399 values for a table of 400 rows"):
        stored.group_effects((X.c > 0)[1:])


def test_a_password_reaches_no_repr_or_pickle_and_the_pickle_outlives_its_database(postgres):
    url = postgres.new_database()
    fitted = STARNetSearch(storage=url, **SMALL).fit(X, Y, treatment=T)
    content = pickle.dumps(fitted)
    assert postgres.password not in repr(fitted) + fitted._repr_html_() + content.decode("latin-1")
    assert clone(fitted).storage == url
    delete_study(open_study(url))
    loaded = pickle.loads(content)
    assert (loaded.average_effect(), len(loaded.study_.trials)) == (fitted.average_effect(), 3)
    np.testing.assert_array_equal(loaded.effect(X_TEST), fitted.effect(X_TEST))


def test_editing_what_a_search_returns_changes_none_of_its_answers(search):
    before = search.average_effect(level=0.9), search.best_params_
    search.oob_outcomes_[:] = search.oob_effect_[:, None]
    search.best_params_.clear()
    assert (search.average_effect(level=0.9), search.best_params_) == before


@pytest.fixture(scope="module")
def stepped():
    """The default search on a table with three arms, weights, clusters, missing outcomes and a jump."""
    rng = np.random.default_rng(3)
    table, arm = simulate(900)[0], rng.integers(3, size=900)
    effects = np.column_stack([0 * table.a, 3.0 * (table.b > 0.5), 1 + 0 * table.a])
    y = (table.a + effects[np.arange(900), arm] + rng.normal(0, 0.5, 900)).mask(table.index % 30 == 0)
    options = {"sample_weight": rng.uniform(0.5, 2, 900), "cluster": table.index // 2, "control": "none"}
    with pytest.warns(DataWarning):
        search = STARNetSearch(n_trials=4, n_members=30, steps=300).fit(
            table, y, treatment=np.array(["none", "a", "b"])[arm], **options
        )
    return search, table, effects


def test_the_default_answer_is_a_blend_whose_weights_the_trials_record(stepped, tmp_path):
    search, table, effects = stepped
    assert np.sqrt(np.mean((search.predict(table) - effects[:, 1:]) ** 2)) < 0.3
    low, high = search.effect_interval(table, arm="b")
    assert np.mean((low < 1) & (high > 1)) > 0.85
    trials = search.study_.trials
    assert {
        t.number: t.user_attrs["weight"] for t in trials if t.user_attrs["weight"]
    } == search.trial_weights_
    assert sum(search.trial_weights_.values()) == pytest.approx(1)
    assert search.best_params_ == search.study_.best_params
    assert search.best_estimator_.oob_score_ == search.study_.best_value
    assert 1 in search.best_estimator_.fit_.model.members.scaler.step_columns
    search.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        load_model(tmp_path / "model").predict_table(table), search.predict_table(table)
    )
    assert search.effect(table[:0], "a").shape == (0,)

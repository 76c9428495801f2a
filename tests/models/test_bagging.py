import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from starnet.data.errors import InputError
from starnet.data.prepare import prepare
from starnet.models import BaggedSTARNet, DivergenceError, STARNet
from starnet.models.ensembles.bag import Bag
from starnet.models.ensembles.combine import combine
from starnet.models.settings import Settings
from starnet.models.threads import ThreadPool
from starnet.models.training.batches import draw_bags, plan_batches, window_start
from starnet.models.training.problem import Problem
from starnet.models.training.run import Run

quick = settings(max_examples=30, derandomize=True, deadline=None)


def sample(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(rows, 4)), rng.random(rows) < 0.4
    return x, x[:, 0] + t * (1 + x[:, 1]) + 0.3 * rng.normal(size=rows), t


X, Y, T = sample()


def bag(x=X, y=Y, t=T, **options):
    return BaggedSTARNet(**{"width": 4, "n_members": 12, "steps": 300} | options).fit(x, y, treatment=t)


def effect_error(model, x=X):
    return np.sqrt(np.mean((model.effect(x) - 1 - X[:, 1]) ** 2))


@pytest.mark.parametrize(
    "options",
    [
        {"layers": 0},
        {"layers": 3, "activation": "elu"},
        {"propensity": True},
        {"skip": True, "l1": 1},
        {"width": 1, "linear": True},
    ],
)
def test_recovers_a_known_effect(options):
    model = bag(**options)
    assert effect_error(model) < 0.3
    assert model.oob_score_ > 0.85


def test_binary_outcomes_give_probabilities():
    model = bag(y=Y > 0.5)
    outcomes = model.potential_outcomes(X)
    assert ((outcomes >= 0) & (outcomes <= 1)).all()
    assert model.oob_score_ > 0.5


@pytest.mark.parametrize("rows", [400, 2500])
def test_one_seed_gives_one_bag_at_any_thread_count(rows):
    one, three, other = (
        bag(*sample(rows), steps=40, **o) for o in ({"n_jobs": 1}, {"n_jobs": 3}, {"random_state": 1})
    )
    np.testing.assert_array_equal(one.oob_outcomes_, three.oob_outcomes_)
    np.testing.assert_array_equal(one.effect(X), three.effect(X))
    assert one.oob_score_ != other.oob_score_


def test_oob_predictions_come_only_from_members_that_did_not_draw_the_row():
    model = bag(n_members=5)
    outside = draw_bags(T, None, 0, range(5)) == 0
    group = model.fit_.model.members
    with torch.no_grad():
        members = group.in_outcome_units(group.outcomes(model.schema_.encode(X))).transpose(2, 0, 1)
    seen = outside.any(axis=0)
    expected = (members * outside[..., None]).sum(axis=0)[seen] / outside.sum(axis=0)[seen, None]
    np.testing.assert_allclose(model.oob_outcomes_[seen], expected, atol=1e-5)
    assert (~seen).any() and np.isnan(model.oob_outcomes_[~seen]).all()
    residuals = Y[seen] - np.where(T[seen], expected[:, 1], expected[:, 0])
    assert model.oob_score_ == pytest.approx(1 - np.mean(residuals**2) / Y[seen].var(), abs=1e-5)


def test_memorised_noise_earns_no_score_unless_units_repeat_unannounced():
    x, noise, t = X[:60], np.random.default_rng(1).normal(size=60), T[:60]
    unit = np.repeat(np.arange(60), 4)
    model = BaggedSTARNet(layers=2, width=16, l2=0, n_members=12, steps=400)
    assert model.fit_dataset(prepare(x[unit], noise[unit], t[unit], screen=False)).oob_score_ > 0.7
    assert model.fit(x[unit], noise[unit], treatment=t[unit], cluster=unit).oob_score_ < 0.1


@quick
@given(st.integers(0, 1000), st.integers(1, 30))
def test_bags_keep_each_arms_size_and_clusters_whole(seed, treated_rows):
    treated = np.arange(60) < treated_rows
    assert (draw_bags(treated, None, seed, range(5))[:, treated].sum(axis=1) == treated_rows).all()
    by_cluster = draw_bags(treated, np.arange(60) // 3, seed, range(5))
    assert (np.ptp(by_cluster.reshape(5, 20, 3), axis=2) == 0).all()
    assert by_cluster[:, treated].any(axis=1).all()
    np.testing.assert_array_equal(by_cluster[3:], draw_bags(treated, np.arange(60) // 3, seed, range(3, 5)))


@pytest.mark.parametrize(("keep_share", "treated_weight"), [(True, 100 / 2148), (False, 100 / 612)])
def test_a_large_arm_is_sampled_in_proportion_to_its_counts(keep_share, treated_weight):
    treated = np.arange(2148) >= 2048
    counts = draw_bags(treated, None, 0, range(1))[0]
    plan = plan_batches(
        counts, [np.flatnonzero(~treated), np.flatnonzero(treated)], 512, keep_share, np.random.default_rng(0)
    )
    drawn = [plan.order[window_start(step, *plan.windows[0]) :][:512] for step in range(4)]
    np.testing.assert_array_equal(np.bincount(np.concatenate(drawn), minlength=2048), counts[:2048])
    assert plan.weights.sum() == pytest.approx(1)
    assert plan.weights[512:].sum() == pytest.approx(treated_weight)


def test_prediction_normalises_with_the_whole_bags_statistics():
    problem = Problem(Settings(layers=2, width=3, steps=20), prepare(X, Y, T), 0)
    counts = draw_bags(T, None, 0, range(1))
    run = Run(problem, range(1), counts)
    with ThreadPool(1) as threads:
        run.advance(20, threads)
        network = run.snapshot(threads)[0].network
    values = network.activations(torch.from_numpy(np.repeat(problem.x, counts[0], axis=0)).T, 1).detach()
    np.testing.assert_allclose(network.moments[1][0], values.mean(dim=2, keepdim=True), atol=1e-5)
    np.testing.assert_allclose(
        network.moments[1][1], values.var(dim=2, correction=0, keepdim=True), atol=1e-5
    )


@pytest.mark.parametrize("recipe", ["short", "paper"])
def test_a_sample_of_a_large_arm_gives_nearly_the_whole_bags_statistics(monkeypatch, recipe):
    rng = np.random.default_rng(0)
    treated = np.arange(20_000) < 1000
    dataset = prepare(rng.standard_normal((20_000, 2)) + 3 * treated[:, None], rng.random(20_000), treated)

    def outcomes():
        bag = BaggedSTARNet(n_members=2, steps=1, recipe=recipe).fit_dataset(dataset)
        return bag.potential_outcomes(dataset.x[::100])

    whole = outcomes()
    monkeypatch.setattr("starnet.models.training.problem.MOMENT_ROWS_PER_ARM", 4000)
    assert 0 < np.abs(outcomes() - whole).max() < 0.1 * whole.std()


@quick
@given(st.integers(0, 1000), st.sampled_from([0, 1]), st.sampled_from([-1e6, 50.0, 1e30]))
def test_one_wild_member_cannot_move_the_average(seed, arm, wild):
    outcomes = np.random.default_rng(seed).uniform(size=(5, 2, 30)).astype(np.float32)
    spoiled = outcomes.copy()
    spoiled[:, arm, 0] = wild
    np.testing.assert_allclose(combine(spoiled)[0], outcomes[..., 1:].mean(axis=2), atol=0.05)


def test_a_diverged_member_is_left_out_and_a_diverged_bag_is_an_error():
    run = Run(Problem(Settings(steps=5), prepare(X, Y, T), 0), range(4), draw_bags(T, None, 0, range(4)))
    run.state[1, 0, 0] = np.nan
    with ThreadPool(1) as threads, pytest.warns(RuntimeWarning, match="1 of 4 networks diverged"):
        run.advance(5, threads)
        ensemble, counts = run.snapshot(threads)
    assert len(ensemble) == len(counts) == 3
    assert np.isfinite(Bag(ensemble).predict(X).outcomes).all()
    with pytest.raises(DivergenceError, match="diverged"):
        bag(l2=1e38)


def test_units_and_a_far_outlier_change_little():
    plain = bag()
    rescaled = bag(X * [1e6, 1e-6, 1, 1] + [0, 0, 1e7, 0], 1000 * Y + 5e6)
    np.testing.assert_allclose(
        rescaled.effect(X * [1e6, 1e-6, 1, 1] + [0, 0, 1e7, 0]) / 1000, plain.effect(X), atol=0.02
    )
    spoiled = X.copy()
    spoiled[0, 1] = 1e9
    assert effect_error(bag(spoiled)) < effect_error(plain) + 0.1


@quick
@given(st.integers(2, 300), st.sampled_from([-1e9, 1e4]))
def test_a_stray_value_leaves_a_columns_scale_alone(levels, stray):
    clean = np.arange(len(Y), dtype=float)[:, None] % levels
    spoiled = np.vstack([[stray], clean[1:]])
    before, after = (Problem(Settings(), prepare(x, Y, T), 0).x[1:] for x in (clean, spoiled))
    np.testing.assert_allclose(after, before, atol=0.1)


def test_the_head_penalty_finds_a_constant_effect_and_gives_no_interval():
    y = X[:, 0] + T + np.random.default_rng(2).normal(size=len(X))
    free, shrunk = bag(y=y, n_members=30), bag(y=y, n_members=30, head_penalty=30)
    assert shrunk.effect(X).std() < 0.1 * free.effect(X).std()
    assert "effect_low" not in shrunk.predict_table(X)
    with pytest.raises(InputError, match="head_penalty"):
        shrunk.effect_interval(X)


def test_each_of_several_arms_gets_its_own_effect():
    x, _, _ = sample(1200)
    rng = np.random.default_rng(1)
    arm, effects = (
        rng.integers(4, size=1200),
        np.column_stack([0 * x[:, 0], 1 + x[:, 1], -x[:, 2], 2 + 0 * x[:, 0]]),
    )
    y = x[:, 0] + effects[np.arange(1200), arm] + 0.3 * rng.normal(size=1200)
    model = BaggedSTARNet(width=6, n_members=8, steps=400, propensity=True)
    model.fit(x, y, treatment=np.array(["none", "a", "b", "c"])[arm], control="none")
    assert model.arms_ == ["none", "a", "b", "c"]
    assert np.sqrt(np.mean((model.predict(x) - effects[:, 1:]) ** 2)) < 0.25
    low, high = model.effect_interval(x, arm="b", against="a")
    np.testing.assert_allclose((low + high) / 2, model.effect(x, "b") - model.effect(x, "a"), atol=1e-9)
    assert {"outcome_none", "effect_c", "effect_c_low"} <= set(model.predict_table(x))
    with pytest.raises(InputError, match="several arms"):
        model.effect(x)


def test_sample_weights_decide_whose_effect_is_learnt():
    heavy = np.arange(len(Y)) % 2 == 0
    model = BaggedSTARNet(n_members=8, steps=300)
    model.fit(X, Y + 4 * T * heavy, treatment=T, sample_weight=np.where(heavy, 9, 1))
    assert model.effect(X).mean() == pytest.approx(1 + 4 * 0.9, abs=0.35)


def test_early_scores_foresee_the_whole_bag_without_changing_it():
    dataset, stages = prepare(X, Y + np.random.default_rng(3).normal(size=len(Y)), T), {}
    model = BaggedSTARNet(width=16, layers=2, l2=0, steps=300, n_members=60)
    raced = model.fit_dataset(dataset, on_stage=stages.__setitem__).oob_score_
    assert raced == pytest.approx(model.fit_dataset(dataset).oob_score_, abs=1e-6)
    uncorrected = model.set_params(n_members=8).fit_dataset(dataset).oob_score_
    assert abs(stages[8] - raced) < abs(uncorrected - raced) / 2


def test_a_callback_stops_training():
    def stop_midway(fraction):
        if 0 < fraction < 1:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        BaggedSTARNet(steps=5_000_000).fit_dataset(prepare(X, Y, T), on_progress=stop_midway)


def test_staged_fit_ends_where_fit_does():
    model = BaggedSTARNet(width=4, n_members=12, steps=300)
    scores = [stage.oob_score_ for stage in model.staged_fit(prepare(X, Y, T), [5, 300])]
    assert scores[0] < scores[1] == bag().oob_score_


@pytest.mark.parametrize("kind", [STARNet, BaggedSTARNet])
def test_scikit_learn_conventions(kind):
    model = kind(width=3, steps=200)
    assert set(model.get_params()) >= {field.name for field in dataclasses.fields(Settings)}
    assert {name: kind().get_params()[name] for name in dataclasses.asdict(Settings())} == dataclasses.asdict(
        Settings()
    )
    with pytest.raises(NotFittedError):
        model.effect(X)
    pipeline = make_pipeline(StandardScaler(), clone(model)).fit(
        X, Y, **{f"{kind.__name__.lower()}__treatment": T}
    )
    assert np.corrcoef(pipeline.predict(X), X[:, 1])[0, 1] > 0.9
    # joblib sends estimators between processes this way.
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(X), pipeline.predict(X))


def test_tables_keep_their_index_and_intervals_widen_with_the_level():
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(X))[::-1])
    model = bag(frame)
    narrow, wide = model.predict_table(frame, 0.5), model.predict_table(frame[list("dcba")])
    assert wide.index.equals(frame.index)
    assert ((wide.effect_low < narrow.effect_low) & (narrow.effect_low < narrow.effect)).all()
    assert model.effect(frame[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 4}, "layers must be"),
        ({"width": 2.5}, "width must be"),
        ({"activation": "relu"}, "tanh or elu"),
        ({"l2": float("nan")}, "l2 must be"),
        ({"propensity": "no"}, "true or false"),
        ({"n_members": 10**9}, "n_members must be"),
        ({"n_members": 2000, "layers": 3, "width": 1024}, "the limit is"),
        ({"device": "gpu"}, "Unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(InputError, match=message):
        bag(**options)

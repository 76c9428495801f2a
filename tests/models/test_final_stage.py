"""The final stage, on networks' outcomes that the tests supply."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from starnet.data.prepare import prepare
from starnet.models.final_stage.basis import Basis
from starnet.models.final_stage.chain import ON, ORDERS, Chain, Regression
from starnet.models.final_stage.fit import fit_final_stage
from starnet.models.final_stage.noise import is_symmetric, tail_weight
from starnet.models.final_stage.thresholds import find_thresholds
from starnet.models.threads import ThreadPool

ROWS = 2000
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(ROWS, 6)), RNG.normal(size=ROWS)
CHANCE = expit(X[:, 0])
T = RNG.random(ROWS) < CHANCE
ONE = np.ones(ROWS)


def fitted(y, claimed=0 * ONE, baseline=X[:, 0], n_jobs=1, rows=slice(None), reliability=0.5, **options):
    """The stage's effects, their standard deviations and its held-out outcomes."""
    dataset = prepare(X[rows], y[rows], T[rows], screen=False, **options)
    networks = (baseline[:, None] + np.outer(claimed, [0, 1]))[rows]
    propensity = np.column_stack([1 - CHANCE, CHANCE])[rows]
    with ThreadPool(n_jobs) as threads:
        stage, held_out = fit_final_stage(dataset, networks, propensity, 0, threads, reliability=reliability)
    outcomes, spread = stage.predict(dataset.x, networks, 0 * networks, 0)
    return outcomes[:, 1] - outcomes[:, 0], spread[:, 1], held_out


def error(effect, truth):
    return np.sqrt(np.mean((effect - truth) ** 2))


@pytest.mark.parametrize("truth", [2.0 * (X[:, 1] > 0.4), X[:, 2] * (X[:, 3] > 0), np.sin(2 * X[:, 4])])
def test_it_finds_what_the_networks_missed(truth):
    effect, spread, _ = fitted(X[:, 0] + T * truth + NOISE)
    assert error(effect, truth) < 0.25
    assert np.mean(np.abs(effect - truth) < 2 * spread) > 0.75


def test_a_large_effect_is_not_shrunk():
    assert error(fitted(X[:, 0] + 50 * T + NOISE, claimed=50 * ONE)[0], 50) < 0.15


def test_it_drops_variation_that_the_networks_invented_and_keeps_what_is_real():
    index = np.tanh(X @ RNG.normal(size=6))
    assert fitted(X[:, 0] + T + NOISE, claimed=1 + index)[0].std() < 0.1 * index.std()
    assert error(fitted(X[:, 0] + T * index + NOISE, claimed=index)[0], index) < 0.12


def test_with_few_events_an_unreliable_network_is_not_believed():
    y, claimed = 1.0 * (np.random.default_rng(2).random(ROWS) < 0.02), 0.015 * np.tanh(X @ np.ones(6))
    trusting, wary = (fitted(y, claimed, 0.02 * ONE, reliability=r)[0].std() for r in (0.9, 0.05))
    assert wary < trusting / 2


def test_a_row_s_effect_is_less_certain_than_the_average_where_no_variation_shows():
    _, spread, _ = fitted(X[:, 0] + T + NOISE)
    assert spread.min() > 1.2 / np.sqrt(np.sum((T - CHANCE) ** 2))


def test_a_baseline_that_the_networks_missed_does_not_become_an_effect():
    assert error(fitted(X[:, 0] + 3 * (X[:, 0] > 0.5) + T + NOISE)[0], 1) < 0.15


def test_uneven_noise_costs_less_than_even_noise_of_the_same_variance():
    scale = np.exp(X[:, 5])
    even, uneven = (
        fitted(X[:, 0] + T * X[:, 1] + NOISE * size)[1].mean() for size in (1, scale / error(scale, 0))
    )
    assert uneven < 0.7 * even


def test_skewed_noise_leaves_the_effect_on_the_mean():
    rare_gain = 20.0 * (np.random.default_rng(1).random(ROWS) < 0.05)
    y = X[:, 0] + T * rare_gain + NOISE
    assert fitted(y)[0].mean() == pytest.approx(rare_gain[T].mean(), abs=0.3)


@pytest.mark.parametrize("amount", [ONE, RNG.lognormal(0, 0.8, ROWS)], ids=["binary", "mostly zero"])
def test_rare_events_do_not_pass_for_variation(amount):
    y = amount * (np.random.default_rng(2).random(ROWS) < 0.03)
    effect, _, held_out = fitted(y, baseline=y.mean() * ONE)
    assert effect.std() < 0.25 * y.mean()
    assert held_out.min() > 0
    assert held_out.mean() == pytest.approx(y.mean(), rel=0.2)


def test_a_row_s_held_out_outcomes_ignore_its_own():
    y = X[:, 0] + T * X[:, 1] + NOISE
    before, after = (
        fitted(y + 8 * (np.arange(ROWS) < 3) * shift, rows=slice(150))[2][:3] for shift in (0, 1)
    )
    assert np.abs(after - before).max() < 1.5


def test_copies_in_a_cluster_add_no_precision_and_threads_change_nothing():
    y, rows = X[:, 0] + T + NOISE, np.repeat(np.arange(500), 4)
    single, copies = fitted(y, rows=slice(500)), fitted(y, rows=rows, cluster=rows)
    assert copies[1].mean() > 0.75 * single[1].mean()
    np.testing.assert_array_equal(fitted(y, rows=slice(500), n_jobs=3)[0], single[0])


def test_sampling_weights_decide_whose_effect_is_learnt():
    heavy = np.arange(ROWS) % 2 == 0
    effect, *_ = fitted(X[:, 0] + T * heavy + NOISE, sample_weight=np.where(heavy, 9, 1))
    assert effect.mean() == pytest.approx(0.9, abs=0.15)


def test_with_no_data_the_chain_draws_terms_from_their_prior():
    fixed = np.stack([np.ones(50), np.zeros(50)])[None]
    regression = Regression(
        NOISE[:50],
        fixed,
        np.zeros((1, 2)),
        np.ones((1, 2)),
        (6,),
        np.full(50, 1e-12),
        np.full(50, 1e-9),
        logistic=True,
    )
    chain = Chain(Basis(X[:50], 16), regression, np.random.default_rng(0))
    chain.observe(slice(None))
    orders = np.concatenate([(chain.step().factors[..., 0] >= 0).sum(axis=1) for _ in range(4000)])
    assert len(orders) / 4000 / 6 == pytest.approx(ON[0] / sum(ON), abs=0.05)
    np.testing.assert_allclose(np.bincount(orders)[1:] / len(orders), ORDERS, atol=0.04)


@pytest.mark.parametrize(
    ("noise", "tail", "symmetric"),
    [(NOISE, np.inf, True), (RNG.standard_t(3, ROWS), 3, True), (RNG.lognormal(size=ROWS) - 1.65, 3, False)],
)
def test_the_noise_s_tails(noise, tail, symmetric):
    assert (tail_weight(noise), is_symmetric(noise, T, tail)) == (tail, symmetric)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=80))
def test_any_column_gives_finite_factors_and_a_prior_that_sums_to_one(values):
    basis = Basis(np.array(values, np.float32)[:, None], 16)
    assert np.isfinite(basis.curves).all()
    assert basis.prior.sum() == pytest.approx(int(len(set(values)) > 1))
    assert np.bincount(basis.bins[0], minlength=basis.sizes[0]).all()


def test_jumps_are_found_in_the_baseline_and_in_the_effect_but_not_in_noise():
    def thresholds(y):
        dataset = prepare(X, y, T)
        found = find_thresholds(dataset, np.column_stack([1 - CHANCE, CHANCE]), 0, 1)
        return {int(j): np.mean(dataset.x[:, int(j)] > value) for j, value in found}

    assert thresholds(X[:, 0] + NOISE) == {}
    found = thresholds(X[:, 0] + 2 * (X[:, 1] > 0) + 3 * T * (X[:, 2] > 1) + NOISE)
    assert found == pytest.approx({1: 0.5, 2: 0.16}, abs=0.03)

"""Blending bags of real networks."""

import numpy as np
import pytest
from scipy.special import expit

from starnet.data.prepare import prepare
from starnet.models import BaggedSTARNet
from starnet.models.ensembles import blending

ROWS = 2000
MEMBERS = 30  # a bag that is trained again has 24
RNG = np.random.default_rng(0)
X, NOISE, LOTS = RNG.normal(size=(ROWS, 6)), RNG.normal(size=ROWS), RNG.random(ROWS)
T = LOTS < 0.5
EFFECT = 1 + 0.4 * np.tanh(X[:, 1:5].sum(axis=1))


def blended(noise, effect=EFFECT):
    """The blend of one bag, its effects, and how often it asked to train that bag again."""
    dataset, asked = prepare(X, X[:, 0] + T * effect + noise, T), []
    bagging = BaggedSTARNet(width=4, steps=300, n_members=MEMBERS).bagging(dataset)
    fit, weights = blending.fit_blend(
        dataset, {7: bagging.grow()}, lambda key: asked.append(key) or bagging, np.full((ROWS, 2), 0.5), 0, 1
    )
    assert weights == {7: pytest.approx(1)}
    return fit.model, np.diff(fit.model.predict(dataset.x).outcomes)[:, 0], asked


def test_more_rows_sharpen_the_blend():
    scores = np.array([0.50, 0.49, 0.1])
    few, many = blending.blend_weights(scores, 200), blending.blend_weights(scores, 20_000)
    assert few[0] > few[1] > few[2] == 0
    assert many.tolist() == [1, 0, 0]


def test_very_uneven_noise_does_not_drown_the_effect():
    blend, effect, asked = blended(NOISE * np.exp(2 * X[:, 5]) / 2)
    assert asked == [7]
    assert [len(bag.members) for bag in blend.bags] == [24]
    assert np.sqrt(np.mean((effect - EFFECT) ** 2)) < 0.7 * EFFECT.std()


def test_the_plain_bag_leads_where_the_effect_is_only_in_the_noisy_rows():
    noisy = X[:, 5] > 0.3
    truth = noisy * (3 * EFFECT - 2.5)
    blend, effect, _ = blended(NOISE * np.where(noisy, 1, 0.05), effect=truth)
    assert len(blend.bags[blend.weights.argmax()].members) == MEMBERS
    assert np.sqrt(np.mean((effect - truth) ** 2)) < 0.6 * truth.std()


@pytest.mark.parametrize("noise", [NOISE, RNG.standard_t(3, ROWS)], ids=["normal", "heavy-tailed"])
def test_even_noise_trains_nothing_again(noise):
    assert blended(noise)[2] == []


def test_a_large_table_s_blend_keeps_fewer_members_and_predicts_as_well(monkeypatch):
    chance = expit(X[:, 0])
    treated = chance > LOTS
    dataset = prepare(X, X[:, 0] + treated * (1 + X[:, 1]) + NOISE, treated)
    bagging = BaggedSTARNet(width=4, steps=200, n_members=40).bagging(dataset)
    fits, propensity, models = {0: bagging.grow()}, np.c_[1 - chance, chance], []
    for many_rows in (ROWS, ROWS - 1):
        monkeypatch.setattr(blending, "_MANY_ROWS", many_rows)
        models.append(blending.fit_blend(dataset, fits, lambda _: bagging, propensity, 0, 1)[0].model)
    assert [len(model.bags[0].members) for model in models] == [40, 24]
    whole, cut = (np.diff(model.predict(dataset.x).outcomes) for model in models)
    assert np.std(whole - cut) < 0.05 * whole.std()

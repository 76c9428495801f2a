from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from starnet.data.sources.simulators import simulate
from starnet.models.inference.selection_losses import selection_losses
from starnet.models.nuisance.nuisances import Nuisances
from starnet.search.strategy.selection import contenders, ranked
from starnet.search.trial import Entry, State


def completed(trials):
    return [
        Entry(number, str(number), State.COMPLETE, None, score=score, effect_loss=loss)
        for number, (score, loss) in enumerate(trials)
    ]


def order(*trials):
    return [entry.number for entry in ranked(completed(trials))]


def test_the_score_alone_decides_without_effect_losses():
    assert order((0.800, None), (0.801, None)) == [1, 0]


def test_the_effect_loss_settles_a_near_tie_but_not_a_clear_win():
    assert order((0.797, 1.000), (0.800, 1.001), (0.7, 0.4), (0.795, 0.5)) == [0, 1, 3, 2]


def test_the_score_decides_between_nearly_equal_effect_losses():
    assert order((0.797, 1.0000), (0.800, 1.0001)) == [1, 0]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.floats(0.49, 0.52), st.sampled_from([None, 1.0, 1.1, 1.2, 1.3])), min_size=1))
def test_the_best_trial_was_a_contender_ever_since_it_finished(trials):
    entries = completed(trials)
    best = ranked(entries)[0]
    assert all(best in contenders(entries[:count]) for count in range(best.number + 1, len(entries) + 1))


def test_caution_charges_only_for_variation_in_the_effect():
    dataset = simulate("constant", rows=300)
    nuisances = Nuisances.fit(dataset)

    def charge(effect):
        losses = selection_losses(dataset, nuisances, np.column_stack([np.zeros(300), effect]))
        return losses["cautious_r_loss"] - losses["r_loss"]

    assert charge(np.ones(300)) == 0 < charge(1 + 0.1 * dataset.x[:, 0]) < charge(1 + 0.5 * dataset.x[:, 0])


def test_caution_counts_a_cluster_of_copies_as_one_row():
    single = simulate("constant", rows=300)
    nuisances, outcomes = Nuisances.fit(single), np.column_stack([np.zeros(300), single.x[:, 0]])
    rows = np.repeat(np.arange(300), 4)
    copies = replace(single, x=single.x[rows], y=single.y[rows], arm=single.arm[rows], cluster=rows)
    propensity = replace(nuisances.propensity, scores=nuisances.propensity.scores[rows])
    repeated = Nuisances(nuisances.outcomes[rows], propensity)
    expected = selection_losses(single, nuisances, outcomes)
    assert selection_losses(copies, repeated, outcomes[rows]) == pytest.approx(expected)

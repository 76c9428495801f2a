import numpy as np

from starnet.data.simulators import simulate
from starnet.models.selection_losses import cross_fit_nuisances, selection_losses
from starnet.search.ledger import Entry, State
from starnet.search.selection import ranked


def order(*trials):
    entries = [
        Entry(number, str(number), State.COMPLETE, None, score=score, effect_loss=loss)
        for number, (score, loss) in enumerate(trials)
    ]
    return [entry.number for entry in ranked(entries)]


def test_the_score_alone_decides_without_effect_losses():
    assert order((0.800, None), (0.801, None)) == [1, 0]


def test_the_effect_loss_settles_a_near_tie_but_not_a_clear_win():
    assert order((0.8000, 1.000), (0.8004, 1.004), (0.7, 0.99)) == [0, 1, 2]


def test_caution_charges_only_for_variation_in_the_effect():
    dataset = simulate("constant", rows=300)
    nuisances = cross_fit_nuisances(dataset)

    def charge(effect):
        losses = selection_losses(dataset, nuisances, np.column_stack([np.zeros(300), effect]))
        return losses["cautious_r_loss"] - losses["r_loss"]

    assert charge(np.ones(300)) == 0 < charge(1 + 0.1 * dataset.x[:, 0]) < charge(1 + 0.5 * dataset.x[:, 0])

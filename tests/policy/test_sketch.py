from dataclasses import replace

import numpy as np
import pytest

from starnet.data.prepare import prepare
from starnet.models.sketch import RowSketch

LEVELS = {"continuous": 10**6, "partly repeated": 6, "mostly repeated": 3, "all repeated": 2}


def table(kind, seed, rows=6000):
    rng = np.random.default_rng(seed)
    X = np.floor(rng.random((rows, 4)) ** 2 * LEVELS[kind])
    return prepare(X, rng.random(rows) < 0.3, rng.random(rows) < 0.5)


def take(dataset, rows):
    return replace(dataset, x=dataset.x[rows], y=dataset.y[rows], arm=dataset.arm[rows])


@pytest.mark.parametrize("kind", LEVELS)
def test_new_rows_pass_even_from_another_population(kind):
    for seed in range(20):
        rows = table(kind, seed)
        sketch, new = RowSketch.of(take(rows, slice(2000))), take(rows, slice(2000, None))
        common = np.flatnonzero(new.x.sum(axis=1) <= 0)
        for part in (slice(None), slice(30), new.x[:, 0] > 0, common, common[:10], new.y == 1):
            assert not sketch.overlaps(take(new, part))


@pytest.mark.parametrize("kind", LEVELS)
def test_the_training_rows_are_recognised_in_any_order_and_among_a_few_more(kind):
    rows = table(kind, 0)
    sketch = RowSketch.from_description(RowSketch.of(take(rows, slice(4000))).describe())
    assert sketch.overlaps(take(rows, np.random.default_rng(0).permutation(4000)))
    assert sketch.overlaps(take(rows, slice(4200)))


def test_a_tenth_of_a_batch_or_a_small_sample_is_recognised():
    rows = table("continuous", 0)
    sketch = RowSketch.of(take(rows, slice(4000)))
    assert sketch.overlaps(take(rows, slice(3800, 5800)))
    assert sketch.overlaps(take(rows, slice(50)))


def test_the_sketch_of_a_large_table_stays_small():
    rows = table("continuous", 0, 200_000)
    sketch = RowSketch.of(take(rows, slice(150_000)))
    assert sketch.cells.nbytes + sketch.counts.nbytes < 70_000
    assert sketch.overlaps(take(rows, slice(2000)))
    assert not sketch.overlaps(take(rows, slice(150_000, None)))

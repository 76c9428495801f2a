"""Tables that would give a confident wrong answer are refused or mended, and sound ones pass untouched."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from starnet.data import DataWarning, InputError
from starnet.data.prepare import prepare, prepare_new

ROWS = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    table = pd.DataFrame(
        {"age": rng.integers(20, 70, ROWS), "z": rng.normal(size=ROWS), "t": rng.integers(0, 2, ROWS)}
    )
    return table.assign(y=table.z + 2 * table.t + rng.normal(size=ROWS))


def prepared(table, named=True, **options):
    X = table.drop(columns=["t", "y"])
    return prepare(X if named else X.to_numpy(), table.y, table.t, **options)


def but_five(values, instead):
    return np.where(np.arange(ROWS) < 5, instead, values)


@pytest.mark.parametrize("named", [True, False])
def test_a_covariate_that_nearly_gives_a_binary_outcome_is_named(table, rng, named):
    dead = table.y > 1
    table = table.assign(y=dead, days=but_five(np.where(dead, rng.integers(1, 30, ROWS), 30), 30))
    name = "days" if named else "x2"
    with pytest.raises(InputError, match=f"outcome almost exactly: '{name}'"):
        prepared(table, named)
    assert name in prepared(table, named, accept=[name]).schema.covariates


LEAKS = {
    "rounded, in pounds": lambda t: {"leak": (t.y * 22).round()},
    "transformed": lambda t: {"leak": np.exp(t.y)},
    "corrected in places": lambda t: {"leak": but_five(t.y, 0)},
    "a sum with slips": lambda t: {"leak": but_five(t.y + t.z, 0)},
    "whether anything was spent": lambda t: {"y": t.y.clip(lower=3.5) - 3.5, "leak": t.y > 3.5},
    "a status": lambda t: {
        "y": t.y > 1,
        "leak": but_five(np.where(t.y > 1, "died ", "left ") + (t.age % 3).astype(str), "?"),
    },
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_covariate_that_restates_the_outcome_is_named(table, leak):
    with pytest.raises(InputError, match=r"outcome almost exactly: ('z', )?'leak'\."):
        prepared(table.assign(**LEAKS[leak](table)))


def test_the_outcome_left_in_an_array_is_found(table):
    with pytest.raises(InputError, match="'x2'"):
        prepared(table.assign(again=table.y), named=False)


def test_a_covariate_that_gives_an_arm_is_named(table, rng):
    with pytest.raises(InputError, match=r"give the treatment.*: 'source'\."):
        prepared(table.assign(source=but_five(np.where(table.t, "trial", "registry"), "trial")))
    arm = rng.integers(0, 4, ROWS)
    with pytest.raises(InputError, match=r"give the treatment.*: 'x2'\."):
        prepared(table.assign(t=arm, dose=(arm == 3) * rng.uniform(1, 2, ROWS)), named=False)


def test_a_site_may_be_a_covariate_where_sites_were_assigned_whole(table):
    site = np.arange(ROWS) // 10
    table = table.assign(t=site % 2, site=pd.Categorical(site))
    assert "site" in prepared(table, cluster=site).schema.covariates
    with pytest.raises(InputError, match="give the treatment"):
        prepared(table)


@pytest.mark.parametrize(
    ("change", "values", "rows"),
    [
        (lambda y: y, [99999], 1),
        (lambda y: y, [-350.5], 2),
        (np.round, [998, 999], 90),
        (lambda y: 1.0 * (y > 1), [9], 20),
    ],
)
def test_a_wild_outcome_is_refused_with_its_row(table, change, values, rows):
    table["y"] = change(table.y)
    table.loc[3 : 2 + rows, "y"] = np.resize(values, rows)
    message = rf"in {rows} rows, first in data row 4.*--missing={','.join(map(str, values))} "
    with pytest.raises(InputError, match=message):
        prepared(table.assign(t=table.t.mask(table.index == 0)), named=False)
    assert prepared(table, accept="y").y[3] == values[0]


def test_a_code_for_no_value_is_refused_in_new_rows_too(table):
    schema = prepared(table).schema
    with pytest.raises(InputError, match="is 9999 in 5 rows"):
        prepare_new(schema, table, but_five(table.y, 9999), table.t)


SOUND = {
    "lognormal": lambda rng, t: {"y": rng.lognormal(0, 3, ROWS)},
    "Cauchy": lambda rng, t: {"y": rng.standard_cauchy(ROWS)},
    "mostly zero": lambda rng, t: {"y": (rng.random(ROWS) < 0.02) * rng.lognormal(3, 1.5, ROWS)},
    "prizes": lambda rng, t: {"y": rng.choice([0, 5, 500], ROWS, p=[0.6, 0.35, 0.05])},
    "a strong baseline": lambda rng, t: {"y": 10 * t.z + rng.normal(size=ROWS)},
    "a strong risk score": lambda rng, t: {"y": rng.random(ROWS) < expit(8 * t.z)},
    "strong confounding": lambda rng, t: {"t": rng.random(ROWS) < expit(8 * t.z)},
    "a rare arm": lambda rng, t: {"t": rng.random(ROWS) < expit(3 * t.z - 6)},
    "discrete": lambda rng, t: {"z": t.z > 0, "y": rng.poisson(t.age / 5)},
    "discrete and binary": lambda rng, t: {"z": t.z.round(), "y": rng.random(ROWS) < expit(2 * t.z)},
    "few cells": lambda rng, t: {
        "z": t.z > 0,
        "age": 1,
        "y": (20 * (t.z > 0) + rng.normal(size=ROWS)).round(1),
    },
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_tables_pass_untouched(table, rng, kind):
    for _ in range(10):
        sound = table.assign(**SOUND[kind](rng, table))
        assert prepared(sound).fingerprint() == prepared(sound, screen=False).fingerprint()


@pytest.mark.parametrize("change", [{}, {"z": 0, "age": lambda t: t.age // 25}, {"y": lambda t: t.y > 1}])
def test_a_row_and_its_copies_are_one_unit(table, change):
    table = table[:150].assign(**change)
    with pytest.warns(DataWarning, match="150 rows repeat another row exactly"):
        dataset = prepared(pd.concat([table, table]), named=False)
    np.testing.assert_array_equal(dataset.cluster, np.tile(np.arange(150), 2))


def test_copies_join_the_clusters_that_they_span(table):
    doubled = pd.concat([table, table[:100]], ignore_index=True)
    assert prepared(doubled, cluster=doubled.index % ROWS // 10).cluster.max() == 59
    doubled.loc[590:599, "y"] = np.nan
    with pytest.warns(DataWarning):
        dataset = prepared(doubled, cluster=doubled.index // 10)
    np.testing.assert_array_equal(dataset.cluster, np.r_[0:590, 0:100] // 10)
    np.testing.assert_array_equal(dataset.unobserved.cluster, [59] * 10)


def test_a_propensity_that_the_arms_contradict_is_refused(table, rng):
    chance = np.where(table.z > 0, 0.8, 0.2)
    table["t"] = rng.random(ROWS) < chance
    np.testing.assert_array_equal(prepared(table, propensity=chance).propensity[:, 1], chance)
    for known, message in (
        (0.8, r"'True' a chance of 0.8, but 0\.\d+ of the rows"),
        (1 - chance, "where it is highest"),
        (0.5, "depends on 'z'"),
    ):
        with pytest.raises(InputError, match=message):
            prepared(table, propensity=known)
    arm = rng.choice(3, ROWS, p=[0.5, 0.4, 0.1])
    with pytest.raises(InputError, match="contradict"):
        prepared(table.assign(t=arm), propensity=[0.5, 0.1, 0.4])


def test_a_true_propensity_passes_with_a_rare_arm_or_few_clusters(table, rng):
    site = np.arange(ROWS) // 50
    for _ in range(20):
        assert prepared(table.assign(t=rng.random(ROWS) < 0.02), propensity=0.02).propensity[0, 1] == 0.02
        by_site = table.assign(
            t=np.r_[0, 0, 1, 1, rng.integers(0, 2, 8)][site], size=rng.normal(size=12)[site]
        )
        assert prepared(by_site, propensity=0.5, cluster=site).propensity[0, 1] == 0.5

"""Several arms, known propensities, sampling weights and missing outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from starnet.data import Dataset, DataWarning, InputError, TableChoice, load_table
from starnet.data.prepare import prepare, prepare_new

ROWS = 300
CHANCES = {"none": 0.5, "call": 0.3, "mail": 0.2}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.normal(50, 10, ROWS),
            "t": rng.choice(list(CHANCES), ROWS, p=list(CHANCES.values())),
            "y": rng.normal(size=ROWS),
            "w": rng.uniform(1, 9, ROWS),
        }
    )


def prepared(table, **options):
    return prepare(table[["age"]], table.y, table.t, **options)


def test_every_arm_is_used_unless_one_is_named(table):
    dataset = prepared(table)
    assert dataset.schema.arms == ("none", "call", "mail")
    np.testing.assert_array_equal(np.array(dataset.schema.arms)[dataset.arm], table.t)
    assert prepared(table, control="Mail").schema.arms == ("mail", "call", "none")
    assert prepared(table.assign(t=np.arange(ROWS) % 20 * 5)).schema.arms == tuple(map(str, range(0, 100, 5)))
    with pytest.warns(DataWarning, match="in other arms"):
        assert prepared(table, treated="mail").schema.arms == ("none", "mail")


@pytest.mark.parametrize(
    "known",
    [
        [0.5, 0.3, 0.2],
        {"mail": 0.2, "Call": 0.3},
        pd.Series(CHANCES).sort_index(),
        np.tile([0.5, 0.3, 0.2], (ROWS, 1)),
        pd.DataFrame(CHANCES, index=range(ROWS)).iloc[:, ::-1],
        CHANCES | {"call": np.full(ROWS, 0.3)},
    ],
)
def test_each_arm_may_have_a_known_chance(table, known):
    np.testing.assert_allclose(prepared(table, propensity=known).propensity, [[0.5, 0.3, 0.2]] * ROWS)


def test_chances_are_conditional_on_the_arms_compared(table):
    with pytest.warns(DataWarning):
        dataset = prepared(table, treated="call", propensity=CHANCES)
    np.testing.assert_allclose(dataset.propensity[0], [5 / 8, 3 / 8])


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ([0.5, 0.5], "there are 3 arms"),
        (np.full(ROWS, 0.3), "there are 3 arms"),
        ([0.5, 0.3, 0.3], "add up to 1.1"),
        ({"none": 0.5, "call": 0.3, "male": 0.2}, "given for 'none', 'call', 'male'"),
        (0.5, "strictly between"),
        ("p", "must be a number"),
    ],
)
def test_impossible_chances_are_refused(table, known, message):
    with pytest.raises(InputError, match=message):
        prepared(table, propensity=known)


@pytest.mark.parametrize("known", ["0.5,0.3,1/5", "mail=0.2,call=p_call", "p_none,p_call,p_mail"])
def test_a_file_gives_chances_and_weights(table, known):
    table.assign(**{f"p_{arm}": chance for arm, chance in CHANCES.items()}).to_csv("table.csv", index=False)
    dataset = load_table("table.csv", TableChoice("t", "y", ["all"], propensity=known, weights="W"))
    assert (dataset.schema.covariates, dataset.schema.weight) == (["age"], "w")
    np.testing.assert_allclose(dataset.propensity, [[0.5, 0.3, 0.2]] * ROWS)
    np.testing.assert_allclose(dataset.weight, table.w / table.w.mean())


def test_equal_weights_change_nothing(table):
    dataset = prepared(table, sample_weight=np.full(ROWS, 3))
    assert dataset.weight is None
    assert dataset.fingerprint() == prepared(table).fingerprint()
    assert dataset.fingerprint() != prepared(table, sample_weight=table.w).fingerprint()


@pytest.mark.parametrize(("value", "fault"), [(-1, "negative"), (np.nan, "missing"), (np.inf, "infinite")])
def test_impossible_weights_are_refused(table, value, fault):
    with pytest.raises(InputError, match=f"'w' is {fault} in 1 rows, first in data row 8"):
        prepared(table, sample_weight=table.w.mask(table.index == 7, value))


def test_rows_of_no_weight_are_dropped_but_not_a_whole_arm(table):
    with pytest.warns(DataWarning, match="Dropped 20 rows with a weight of 0"):
        dataset = prepared(table, sample_weight=table.index >= 20)
    assert dataset.fingerprint() == prepared(table[20:]).fingerprint()
    with pytest.raises(InputError, match="0 in every row of the arm 'mail'"):
        prepared(table, sample_weight=table.w * (table.t != "mail"))


def test_rows_with_no_outcome_are_kept_beside_the_others(table):
    lost = (table.index < 12) | (table.index % 30 == 1)
    table = table.assign(y=table.y.mask(lost))
    options = {"cluster": table.index // 4, "sample_weight": table.w, "propensity": CHANCES}
    counts = ", ".join(f"{(table.t[lost] == arm).sum()} in '{arm}'" for arm in CHANCES)
    with pytest.warns(DataWarning, match=rf"21 rows have no outcome \({counts}\)"):
        first = prepared(table, **options)
        new = prepare_new(first.schema, table, table.y, table.t, **options)
        changed = prepared(table.assign(age=table.age + lost), **options)
    dataset = Dataset.from_bytes(first.to_bytes())
    assert dataset.fingerprint() == new.fingerprint() != changed.fingerprint()
    assert counts in " ".join(dataset.describe())
    np.testing.assert_array_equal(dataset.in_input_order(dataset.y), table.y)
    unobserved = dataset.unobserved
    np.testing.assert_array_equal(unobserved.x, dataset.schema.encode(table[lost]))
    np.testing.assert_array_equal(unobserved.from_input_order(table.age), table.age[lost])
    np.testing.assert_allclose(unobserved.weight, table.w[lost] / table.w[~lost].mean())
    np.testing.assert_allclose(unobserved.propensity, [[0.5, 0.3, 0.2]] * 21)
    assert unobserved.cluster[[0, 4, 8, 12]].tolist() == [72, 73, 74, 4]


def test_a_table_completes_only_its_own_observed_rows(table):
    table = table.assign(y=table.y.mask(table.index < 20))
    with pytest.warns(DataWarning):
        dataset, other = prepared(table), prepared(table.assign(y=table.y + 1))
    assert dataset.completes(replace(dataset, unobserved=None))
    assert not dataset.completes(replace(other, unobserved=None))
    assert not dataset.completes(prepared(table.dropna()))


def test_rows_with_no_cluster_are_dropped_and_counted(table):
    with pytest.warns(DataWarning, match="Dropped 5 rows with no cluster"):
        dataset = prepared(table, cluster=pd.Series(table.index // 5).mask(table.index < 5))
    np.testing.assert_array_equal(dataset.cluster, np.arange(ROWS - 5) // 5)

"""Codes, value labels and names: what counts as the same, and what a model remembers of them."""

import numpy as np
import pandas as pd
import pytest

from starnet.data import DataWarning, InputError, Schema, TableChoice, TableFile, load_table
from starnet.data.io import delimited
from starnet.data.io.user_table import read_covariates
from starnet.data.prepare import prepare, prepare_new

ROWS = 240
LABELS = {
    "arm": {0: "leaflet", 1: "course"},
    "job": {0: "unemployed", 1: "employed"},
    "agrees": {1: "yes", 2: "no"},
    "mood": {0: "very low", 10: "very high"},
    "age": {90: "90 or older"},
    "income": {998: "No answer", 999: "Refused"},
    "region": {1: "north", 2: "south", 3: "south"},
    "year": {1: "2001", 2: "2005"},
}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    ranges = {
        "arm": (0, 1),
        "agrees": (1, 2),
        "mood": (0, 10),
        "age": (75, 90),
        "region": (1, 3),
        "year": (1, 2),
    }
    columns = {name: rng.integers(low, high + 1, ROWS) for name, (low, high) in ranges.items()}
    return pd.DataFrame(columns).assign(
        job=(rng.random(ROWS) < 0.75).astype(int), income=rng.choice([10, 20, 30, 998, 999], ROWS)
    )


def survey(table, outcome="job", covariates=("age",), missing=(), labels=LABELS, **choice):
    table.to_stata("survey.dta", write_index=False, value_labels=labels)
    return load_table("survey.dta", TableChoice("arm", outcome, covariates, **choice), missing=missing)


def with_covariate(table, values, **options):
    return prepare(pd.DataFrame({"code": values * (ROWS // len(values))}), table.mood, table.arm, **options)


@pytest.mark.parametrize(
    "choice", [{}, {"control": "0"}, {"control": "Leaflet"}, {"treated": "1", "event": "1"}]
)
def test_the_codes_decide_and_the_labels_name(table, choice):
    dataset = survey(table, **choice)
    assert (dataset.schema.arms, dataset.schema.event) == (("leaflet", "course"), "employed")
    np.testing.assert_array_equal([dataset.arm, dataset.y], [table.arm, table.job])


def test_labels_decide_where_the_codes_do_not(table):
    np.testing.assert_array_equal(survey(table, "agrees").y, table.agrees == 1)
    assert survey(table, labels={"arm": {0: "drug", 1: "placebo"}}).schema.arms == ("placebo", "drug")
    with pytest.raises(InputError, match="--control"):
        survey(table, labels={"arm": {0: "smoker", 1: "non-smoker"}})


@pytest.mark.parametrize("missing", [["998", "999"], ["no answer", "Refused"]])
def test_numbers_with_a_few_labels_are_numbers(table, missing):
    dataset = survey(table, "mood", ["age", "income", "year", "region"], missing)
    np.testing.assert_array_equal(dataset.y, table.mood)
    decoded = {name: dataset.schema.encoder.decode(name, dataset.x) for name in dataset.schema.covariates}
    np.testing.assert_array_equal(decoded["age"], table.age)
    np.testing.assert_array_equal(decoded["income"], table.income.mask(table.income > 30))
    np.testing.assert_array_equal(decoded["year"], 1997 + 4 * table.year)
    assert decoded["region"].cat.categories.tolist() == ["north", "south (2)", "south (3)"]


def test_labelled_codes_for_no_answer_are_pointed_out(table):
    assert "'999 = Refused' count as numbers" in survey(table, covariates=["income"]).notes[-1]
    with pytest.raises(InputError, match=r"'999 = Refused'.*--missing"):
        survey(table, "income")
    scale = LABELS | {"region": {1: "poor", 2: "fair", 3: "good", 8: "Don't know"}}
    assert "must be a scale: '1 = poor'" in survey(table, "region", labels=scale).notes[-1]
    with pytest.raises(InputError, match="8 = Don't know"):
        survey(table.assign(region=table.region.mask(table.index < 9, 8)), "region", labels=scale)


def test_new_rows_may_hold_codes_or_labels(table):
    dataset = survey(table, covariates=["age", "agrees", "income"], missing=["Refused"])
    schema = Schema.from_json(dataset.schema.to_json())
    labelled = pd.read_stata("survey.dta", columns=["arm", "job", *schema.covariates])
    from_file = read_covariates(TableFile("survey.dta"), schema, text=["arm", "job"])
    for rows in (table, labelled, from_file):
        assert prepare_new(schema, rows, rows.job, rows.arm).fingerprint() == dataset.fingerprint()


@pytest.mark.parametrize("spelling", [{}, LABELS["agrees"]])
def test_a_model_that_never_saw_value_labels_reads_a_file_that_has_them(table, spelling):
    survey(table)
    X = table[["agrees"]].astype(object).replace(spelling).astype("category")
    dataset = prepare(X, table.mood, table.arm)
    rows = read_covariates(TableFile("survey.dta"), dataset.schema)
    np.testing.assert_array_equal(dataset.schema.encode(rows), dataset.x)


@pytest.mark.parametrize(
    "codes", [["250.0", "250.00", "V45"], ["007", "7", "x"], ["aB1", "Ab1", "c"], ["AA", "Aa", "aa"]]
)
def test_distinct_codes_stay_distinct(table, codes):
    dataset = with_covariate(table, codes)
    assert dataset.schema.encoder.decode("code", dataset.x)[:3].tolist() == codes
    np.testing.assert_array_equal(dataset.schema.encode({"code": codes}), dataset.x[:3])


def test_a_code_far_down_a_file_keeps_the_spelling_of_those_above(monkeypatch, tmp_path):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    (tmp_path / "table.csv").write_text("a,b\n" + "007,1\n250.0,1\n" * 100 + "V45,1\n")
    assert TableFile("table.csv").read()["a"].unique().tolist() == ["007", "250.0", "V45"]


def test_other_spellings_match_unless_the_levels_differ_only_in_spelling(table):
    loose = with_covariate(table, ["007", "aB1", "Site1", "SITE1 "])
    np.testing.assert_array_equal(loose.schema.encode({"code": [7, "AB1", "site1", "Site1"]}), loose.x[:4])
    strict = with_covariate(table, ["007", "7", "x"])
    with pytest.warns(DataWarning, match="unseen in training in 2 rows"):
        strict.schema.encode({"code": ["07", 7, "X"]})


def test_cluster_ids_are_compared_exactly(table):
    ids = ["aB1", "Ab1", "007", "7", "ab", "AB", "1" * 30, "1" * 29 + "2"]
    assert with_covariate(table, ["a", "b", "c"], cluster=ids * 30).cluster[:8].tolist() == list(range(8))


@pytest.mark.parametrize(
    ("other", "event"), [("censored", "failure"), ("failure", "success"), ("fail", "pass"), ("F", "T")]
)
def test_the_event_follows_from_both_levels(table, other, event):
    assert prepare(table[["age"]], np.where(table.job, event, other), table.arm).schema.event == event

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from starnet.data import Dataset, DataWarning, InputError, Schema
from starnet.data.prepare import prepare, prepare_new
from starnet.models import BaggedSTARNet

ROWS = 200


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(20, 70, ROWS).astype(float),
            "income": rng.lognormal(10, 1, ROWS),
            "city": rng.choice(["Oslo", "Rome", "Lima"], ROWS),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, ROWS), "D"),
            "t": rng.integers(0, 2, ROWS),
            "y": rng.normal(size=ROWS),
        }
    )


def prepared(table, **options):
    return prepare(table.drop(columns=["t", "y"]), table.y, table.t, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": 3.0}, "is constant"),
        ({"y": np.nan}, "0 rows with an outcome"),
        ({"y": np.r_[np.inf, np.arange(ROWS - 1)]}, "infinite in 1 rows, first in data row 1"),
        ({"y": ["a", "b", "c", "d"] * 50}, "must be a number or have two levels"),
        ({"t": 1}, "has only '1'"),
        ({"t": np.linspace(0, 1, ROWS)}, "continuous treatment"),
        ({"t": [1, 2] * 100}, "which is the control"),
        ({"t": ["control", "a", "none", "a"] * 50}, "which is the control"),
        ({"t": np.arange(ROWS) % 21}, "limit is 20 arms"),
        ({"age": np.r_[-np.inf, np.ones(ROWS - 1)]}, "'age' is infinite"),
        ({"age": ["4o", *map(str, range(ROWS - 1))]}, "data row 1 has '4o'"),
        ({"row": np.random.default_rng(0).permutation(ROWS)}, "identify rows.*'row'"),
        ({"customer_id": np.arange(ROWS) ** 3}, "identify rows.*'customer_id'"),
        ({"email": [f"{i}@example.org" for i in range(ROWS)]}, "identify rows.*'email'"),
    ],
)
def test_bad_columns_are_refused_with_the_cause(table, change, message):
    with pytest.raises(InputError, match=message):
        prepared(table.assign(**change))


def test_lengths_and_indexes_must_agree(table):
    X = table[["age"]]
    with pytest.raises(InputError, match="200 rows but the outcome has 199"):
        prepare(X, table.y[1:].to_numpy(), table.t)
    with pytest.raises(InputError, match="index of the outcome differs"):
        prepare(X, table.y.sort_values(), table.t)
    with pytest.raises(InputError, match="index of the treatment differs"):
        prepare(X.to_numpy(), table.y, table.t[::-1])


def test_rows_without_outcome_or_treatment_are_dropped_and_counted(table):
    table.loc[[0, 1], "y"] = np.nan
    table["t"] = table.t.mask(table.index == 5)
    with pytest.warns(DataWarning) as caught:
        dataset = prepared(table)
    assert [str(warning.message)[:14] for warning in caught] == ["Dropped 1 rows", "Dropped 2 rows"]
    np.testing.assert_array_equal(dataset.in_input_order(dataset.y), table.y.mask(table.index == 5))


@pytest.mark.parametrize(
    ("control", "treated"), [(False, True), ("No", " yes"), ("placebo", "drug"), ("None", "Aspirin"), (-1, 1)]
)
def test_an_evident_control_needs_no_option(table, control, treated):
    dataset = prepared(table.assign(t=[treated if t else control for t in table.t]))
    np.testing.assert_array_equal(dataset.treated, table.t == 1)
    assert f"control is '{control}'" in dataset.describe()[0]


def test_two_of_several_arms_can_be_chosen(table):
    with pytest.warns(DataWarning, match="50 rows in other arms"):
        dataset = prepared(table.assign(t=["A", "B", "C", "b "] * 50), control="c", treated="B")
    assert dataset.treated.tolist() == [True, False, True] * 50


def test_a_text_outcome_says_which_level_is_the_event(table):
    assert prepared(table.assign(y=np.where(table.y > -1, "Yes", "No"))).schema.event == "Yes"
    table["y"] = np.where(table.y > 1, "left", "stayed")
    with pytest.warns(DataWarning, match="rarer level, 'left'"):
        prepared(table)
    np.testing.assert_array_equal(prepared(table, event="stayed").y, table.y == "stayed")


def test_covariates_that_determine_the_outcome_are_all_named(table):
    after = (table.age + table.y).round(3).mask(table.index < 10)
    with pytest.raises(InputError, match=r"exactly: 'age', 'after'\."):
        prepared(table.assign(after=after))
    with pytest.raises(InputError, match=r"exactly: 'age', 'income'\."):
        prepared(table.assign(y=table.income / table.age**2))
    with pytest.raises(InputError, match=r"exactly: 'spend'\."):
        prepared(table.assign(y=table.y > 0, spend=table.income * (table.y > 0)))


@pytest.mark.filterwarnings("ignore:.* rows repeat another")
def test_a_noiseless_simulation_is_accepted(table):
    assert prepared(table.assign(y=1000 * table.age + table.t)).x.shape == (ROWS, 6)
    assert prepare(table[["age"]].to_numpy(), 2 * table.age, table.t).x.shape == (ROWS, 1)


def test_prediction_matches_columns_by_name_and_survives_json(table):
    table.loc[3, ["age", "city", "joined"]] = None
    dataset = prepared(table.assign(constant="same"))
    schema = Schema.from_json(dataset.schema.to_json())
    retyped = table.iloc[::-1, ::-1].assign(
        city=table.city.str.upper(), joined=table.joined.dt.strftime("%d %b %Y")
    )
    np.testing.assert_array_equal(schema.encode(retyped.rename(columns=str.title))[::-1], dataset.x)
    with pytest.raises(InputError, match=r"no column 'income'\. Did you mean 'incme'"):
        schema.encode(table.rename(columns={"income": "incme"}))


def test_values_unseen_in_training_are_handled_and_reported(table):
    dataset = prepared(table)
    with pytest.warns(DataWarning) as caught:
        features = dataset.schema.encode(table[:1].assign(city="Bern", age=np.nan))
    assert "'age' is missing" in str(caught[0].message)
    assert "'Bern'" in str(caught[1].message)
    np.testing.assert_allclose(features[0, 2:5], dataset.x[:, 2:5].mean(axis=0), rtol=1e-5)


def test_new_rows_may_be_a_series_a_dict_or_records(table):
    dataset = prepared(table)
    for row in (table.iloc[3], table.iloc[3].to_dict(), [table.iloc[3]], table[3:4].to_dict("records")):
        np.testing.assert_array_equal(dataset.schema.encode(row), dataset.x[3:4])
    for rows in (table.to_dict("list"), table.to_dict("records"), table.to_records()):
        np.testing.assert_array_equal(dataset.schema.encode(rows), dataset.x)
    single = prepare(table.age, table.y, table.t)
    np.testing.assert_array_equal(single.schema.encode(table.age.rename(str)), single.x)
    unnamed = prepare(x := table[["age", "income"]].to_numpy(), table.y, table.t)
    np.testing.assert_array_equal(unnamed.schema.encode(pd.DataFrame(x).iloc[3]), unnamed.x[3:4])


def test_one_row_gets_a_table_of_one_row(table):
    model = BaggedSTARNet(n_members=4, steps=5).fit_dataset(prepared(table))
    pd.testing.assert_frame_equal(model.predict_table(table.iloc[3]), model.predict_table(table[3:4]))


def test_what_is_not_a_table_or_a_column_is_named(table):
    with pytest.raises(InputError, match=r"X must be a table of covariates.* is None"):
        prepare(None, table.y, table.t)
    with pytest.raises(InputError, match="The treatment is 't'"):
        prepare(table, table.y, "t")
    dataset = prepared(table.assign(same=1))
    with pytest.raises(InputError, match="'same' has the same value in every row"):
        dataset.schema.encoder.decode("same", dataset.x)


def test_an_index_of_prices_is_no_identifier(table):
    prices = np.random.default_rng(0).integers(100, 900, ROWS)
    assert "price_index" in prepared(table.assign(price_index=prices)).schema.covariates


def test_sparse_and_dense_input_agree(table):
    X = sparse.random(ROWS, 30, density=0.2, format="csr", random_state=0)
    assert prepare(X, table.y, table.t).fingerprint() == prepare(X.toarray(), table.y, table.t).fingerprint()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(-1e9, 1e9), st.integers(-30, 30))
def test_float32_keeps_the_differences_at_any_offset_and_scale(offset, exponent):
    steps = np.arange(50.0)
    x = prepare(((offset + steps) * 10.0**exponent)[:, None], steps % 7, steps % 2).x[:, 0]
    np.testing.assert_allclose((x - x[0]) / (x[-1] - x[0]), steps / 49, atol=1e-5)


def test_a_dataset_survives_storage_and_its_fingerprint_follows_the_data(table):
    table.loc[0, "y"] = np.nan
    options = {"cluster": np.arange(ROWS) // 4, "propensity": 0.5, "test": (table[:9], np.ones(9))}
    with pytest.warns(DataWarning):
        dataset, renamed = prepared(table, **options), prepared(table, **options, source="other.csv")
        changed = prepared(table.assign(y=table.y + (table.index == 7)), **options)
    restored = Dataset.from_bytes(dataset.to_bytes())
    assert restored.fingerprint() == dataset.fingerprint() == renamed.fingerprint() != changed.fingerprint()
    assert restored.describe() == dataset.describe()
    np.testing.assert_array_equal(restored.kept, table.index > 0)
    with pytest.raises(InputError, match="damaged"):
        Dataset.from_bytes(dataset.to_bytes()[:-100])


def test_new_rows_are_encoded_with_their_treatment_and_outcome(table):
    table = table.assign(t=np.where(table.t, "Drug", "placebo"), y=np.where(table.y > 0, "yes", "no"))
    dataset = prepared(table)
    new = table.assign(t=table.t.str.upper().mask(table.index == 2, "other"))
    with pytest.warns(DataWarning, match="1 rows in other arms"):
        encoded = prepare_new(dataset.schema, new, new.y, new.t)
    for name in ("x", "y", "arm"):
        np.testing.assert_array_equal(getattr(encoded, name), np.delete(getattr(dataset, name), 2, axis=0))
    with pytest.raises(InputError, match="'no', 'yes' in training, but here holds 'maybe'"):
        prepare_new(dataset.schema, table, table.y.mask(table.index == 2, "maybe"), table.t)


def test_a_truth_of_objects_is_refused_since_storing_it_would_take_a_pickle(table):
    with pytest.raises(InputError, match="'effect' is not an array of numbers"):
        prepare(table[["age"]], table.y, table.t, test=(table, {"effect": table.y.astype(object)}))

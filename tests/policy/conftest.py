import numpy as np
import pandas as pd
import pytest

from starnet.search import STARNetSearch

HOSTILE = "<script>window.hacked=1</script>"


def customers(seed, rows=3000):
    """A call cuts the bill of the young, and a letter that of the old. The young were called more often."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.integers(20, 80, rows), HOSTILE: rng.choice(["<img src=x>", "b"], rows)})
    means = bills(table)
    called = rng.random(rows) < np.where(table.age < 50, 0.45, 0.25)
    arm = np.where(called, 1, 2 * rng.integers(0, 2, rows))
    table["contact"] = np.array(means.columns)[arm]
    return table.assign(bill=means.to_numpy()[np.arange(rows), arm] + rng.normal(size=rows))


def bills(table):
    slope = (table.age - 50) / 15
    return pd.DataFrame({"none": 0, "<b>call</b>": slope - 1, "letter": -slope - 1}).add(
        table.age / 10, axis=0
    )


@pytest.fixture(scope="session")
def customer_tables():
    return customers(0), customers(1)


@pytest.fixture(scope="session")
def true_bills():
    return bills


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('policy') / 'study.db'}"


@pytest.fixture(scope="session")
def fitted(customer_tables, stored):
    past = customer_tables[0]
    search = STARNetSearch(n_trials=3, n_members=16, steps=300, n_jobs=1, storage=stored)
    return search.fit(past.iloc[:, :2], past.bill, treatment=past.contact, control="none")

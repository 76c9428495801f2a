"""Each folder here holds what one format version wrote. They must open for ever, so never rewrite them."""

import gzip
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import pytest
from optuna.distributions import IntDistribution
from sqlalchemy import create_engine, inspect

from starnet.models import load_model
from starnet.search import Spec, STARNetSearch, open_studies, open_study, run_studies
from starnet.search.status import read_status
from starnet.search.storage.url import parse_storage
from starnet.studies import write_report

FIRST = Path(__file__).with_name("1")
KINDS = pd.read_csv(FIRST / "kinds.csv").groupby("study")

# Stops with the first study migrated and the others not.
STOPS_PART_WAY = """
import os, signal
from starnet.search import open_studies
from starnet.search.storage import migrations

write_blob = migrations.write_blob

def write_and_stop(*arguments):
    write_blob(*arguments)
    os.kill(os.getpid(), signal.SIGSTOP)

migrations.write_blob = write_and_stop
open_studies()
"""


def assert_predicts_as_it_did(model, recorded):
    predicted = model.predict_table(recorded)
    expected = recorded.dropna(axis=1, how="all").filter(regex="^(outcome|effect)")
    pd.testing.assert_frame_equal(predicted, expected, atol=1e-3)


def restore(url, name):
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).write_bytes(
            gzip.decompress((FIRST / f"{name}.db.gz").read_bytes())
        )
    else:
        with psycopg.connect(url) as connection:
            connection.execute(gzip.decompress((FIRST / f"{name}.sql.gz").read_bytes()))


def test_the_first_model_and_database_open_whole(sqlite_url):
    recorded = pd.read_csv(FIRST / "predictions.csv")
    assert_predicts_as_it_did(load_model(FIRST / "model.starnet"), recorded)
    restore(sqlite_url, "study")
    stored = open_study(sqlite_url, "kept")
    assert len(stored.entries()) == len(stored.study.trials) == 3
    assert_predicts_as_it_did(stored.model(), recorded)
    assert write_report(stored, "report.html").comparisons[0].effect.low > 0


@pytest.mark.parametrize("kind", ["tempered", "boosted", "clustered"])
def test_a_model_file_predicts_as_it_did_also_when_saved_again(kind):
    model = load_model(FIRST / f"{kind}.starnet")
    model.save("again.starnet")
    for loaded in (model, load_model("again.starnet")):
        assert_predicts_as_it_did(loaded, KINDS.get_group(kind))


def test_a_migration_that_is_killed_changes_nothing_and_the_next_one_keeps_every_study(url, spawn):
    restore(url, "kinds")
    process = spawn(url, "-c", STOPS_PART_WAY)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    process.send_signal(signal.SIGKILL)
    process.wait()
    engine = create_engine(parse_storage(url))
    assert "mishaps" in [column["name"] for column in inspect(engine).get_columns("starnet_trials")]
    engine.dispose()

    studies = open_studies(url)
    assert {study.name for study in studies} == set(KINDS.groups)
    for study in studies:
        assert study.dataset().fingerprint() == study.fingerprint
        assert_predicts_as_it_did(study, KINDS.get_group(study.name))
        assert study.average_effect().low > 0


def test_a_budget_that_was_stored_as_a_numpy_integer_is_mended_and_axes_become_ordered(sqlite_url):
    restore(sqlite_url, "kinds")
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as connection, connection:
        connection.execute("UPDATE starnet_studies SET max_trials = ? WHERE max_trials = 4", [np.int64(4)])
    study = open_study(sqlite_url, "unfinished")
    assert read_status([study])[0].planned == 4
    assert study.study.trials[0].distributions["width"] == IntDistribution(1, 64, log=True)
    assert study.study.trials[0].params == study.entries()[0].params


@pytest.mark.filterwarnings("ignore:Dropped")
def test_unfinished_studies_carry_on(url):
    restore(url, "kinds")
    table = pd.read_csv(FIRST / "table.csv")
    search = STARNetSearch(
        config=Spec({"width": [1, 2, 3]}), storage=url, study_name="unfinished-grid", n_members=12, steps=200
    )
    search.fit(table[["age", "dose", "town"]], table.score, treatment=table.arm)
    assert sorted(trial.params["width"] for trial in search.study_.trials) == [1, 2, 3]
    assert run_studies([unfinished := open_study(url, "unfinished")]) >= 3
    assert len(unfinished.study.trials) == 4

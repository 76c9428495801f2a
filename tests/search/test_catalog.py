"""Creating, resuming, finding and deleting studies, and what is stored with them."""

import dataclasses
import json
import os
from contextlib import ExitStack

import numpy as np
import optuna
import psycopg
import pytest
from sqlalchemy import func, select, update

from benchmarks.dummy_worker import DummyObjective
from benchmarks.postgres_server import find_pgbouncer
from starnet.data.errors import InputError, StarnetError
from starnet.data.prepare import prepare
from starnet.data.sources.registry import load_source
from starnet.search import Database, delete_study, load_preset, open_studies, open_study, run_studies
from starnet.search.errors import StorageError, StudyNotFound
from starnet.search.status import read_status
from starnet.search.storage import blobs, tables
from starnet.search.storage.catalog import sweep
from starnet.search.workers.worker import Worker


def run(study):
    with Worker(study.database, lambda _: DummyObjective()).running() as worker:
        worker.serve([study])
    return study


def owners(database):
    ours = (tables.studies, tables.chunks)
    return database.read(lambda c: {owner for table in ours for owner in c.scalars(select(table.c.study))})


def test_data_come_back_whole_from_many_chunks_and_damage_is_noticed(url, new_study, demo, monkeypatch):
    monkeypatch.setattr(blobs, "CHUNK_BYTES", 4096)
    study = new_study(url)
    assert study.database.read(lambda c: c.scalar(select(func.max(tables.chunks.c.position)))) > 3
    assert study.dataset().fingerprint() == demo.fingerprint()
    damage = update(tables.chunks).where(tables.chunks.c.position == 2).values(content=b"other")
    study.database.write(lambda connection: connection.execute(damage))
    with pytest.raises(StorageError, match=r"part 3 .* checksum"):
        study.dataset()


def test_only_the_best_three_models_are_kept(url, new_study):
    study = run(new_study(url, trials=12))
    best = sorted(study.study.trials, key=lambda trial: -trial.value)[:3]
    names = study.database.read(lambda connection: set(connection.scalars(select(tables.chunks.c.name))))
    assert names == {"dataset"} | {
        f"{kind} {trial.number}" for trial in best for kind in ("model", "outcomes")
    }
    assert study.best_trial().number == best[0].number


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"steps": 7}, "steps"),
        ({"members": 7}, "members"),
        ({"seed": 7}, "seed"),
        ({"spec": load_preset("paper")}, "recipe"),
        ({"spec": dataclasses.replace(load_preset("paper-fast"), space={"width": [1]})}, "space"),
        ({"dataset": load_source("demo", 2)}, "data"),
    ],
)
def test_other_data_or_settings_never_mix(sqlite_url, new_study, change, named):
    named_study, default = new_study(sqlite_url), new_study(sqlite_url, name=None)
    with pytest.raises(InputError, match=f"differs in its .*{named}"):
        new_study(sqlite_url, **change)
    assert new_study(sqlite_url, trials=5).id == named_study.id
    other = new_study(sqlite_url, name=None, **change)
    assert other.id != default.id
    assert new_study(sqlite_url, name=None, **change).id == other.id


def test_one_changed_outcome_or_test_truth_is_other_data(sqlite_url, new_study, demo):
    new_study(sqlite_url)
    outcome = dataclasses.replace(demo, y=np.append(demo.y[:-1], 0))
    truth = dataclasses.replace(demo.test, truth={"effect": demo.test.truth["effect"] + 1})
    for dataset in (outcome, dataclasses.replace(demo, test=truth)):
        with pytest.raises(InputError, match="data"):
            new_study(sqlite_url, dataset=dataset)


def test_studies_of_plain_optuna_are_left_alone(sqlite_url, new_study):
    optuna.create_study(storage=sqlite_url, study_name="theirs")
    with pytest.raises(InputError, match="not made by starnet"):
        new_study(sqlite_url, name="theirs")
    study = run(new_study(sqlite_url, trials=2))
    assert [found.name for found in open_studies(sqlite_url)] == ["study"]
    plain = optuna.load_study(storage=sqlite_url, study_name="study")
    assert (plain.best_value, plain.metric_names) == (study.best().score, ["oob_r2"])


def test_a_name_finds_its_realisations_in_order(sqlite_url, new_study):
    for name in ("a-10", "a-9", "a-fast-1"):
        new_study(sqlite_url, name=name)
    assert [study.name for study in open_studies(sqlite_url, "a")] == ["a-9", "a-10"]
    assert open_study(sqlite_url, "a-fast").name == "a-fast-1"
    with pytest.raises(InputError, match="--study"):
        open_study(sqlite_url)
    with pytest.raises(StudyNotFound, match="a-9, a-10"):
        open_study(sqlite_url, "b")


def test_deleting_leaves_nothing_whoever_deletes(url, new_study):
    kept, ours, theirs = (run(new_study(url, name=name, trials=2)) for name in ("kept", "ours", "theirs"))
    delete_study(ours)
    assert owners(kept.database) == {kept.id, theirs.id}
    optuna.delete_study(study_name="theirs", storage=kept.database.optuna)
    assert sweep(kept.database) == 1
    assert owners(kept.database) == {kept.id}
    assert new_study(url, name="theirs").entries() == []


def test_deleted_rows_are_gone_from_the_sqlite_file(sqlite_url, tmp_path, new_study, demo):
    def on_disk():
        study.database.close()
        return demo.y[:4].tobytes() in b"".join(path.read_bytes() for path in tmp_path.glob("studies.db*"))

    study = new_study(sqlite_url)
    assert on_disk()
    delete_study(study)
    assert not on_disk()


def test_a_deleted_study_s_labels_are_gone_from_the_files_while_others_have_them_open(
    sqlite_url, tmp_path, new_study, demo
):
    def on_disk():
        return b"a telling label" in b"".join(path.read_bytes() for path in tmp_path.glob("studies.db*"))

    labelled = dataclasses.replace(
        demo, schema=dataclasses.replace(demo.schema, arms=("a telling label", "b"))
    )
    with run(new_study(sqlite_url, name="kept", trials=3)).database as database:
        for name in ("ours", "theirs"):
            study = run(new_study(sqlite_url, name=name, dataset=labelled, trials=3))
            assert on_disk()
            if name == "ours":
                delete_study(study)
            else:
                optuna.delete_study(study_name=name, storage=sqlite_url)
                sweep(database)
            assert not on_disk()


def test_a_new_sqlite_database_is_private_with_its_log(sqlite_url, tmp_path, new_study):
    before = os.umask(0o022)
    try:
        with new_study(sqlite_url).database as database:
            open_study(database)
            modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    finally:
        os.umask(before)
    assert modes == dict.fromkeys(["studies.db", "studies.db-wal", "studies.db-shm"], 0o600)


def test_open_studies_hold_no_connection(postgres, new_study, wait_until):
    run(new_study(url := postgres.new_database(), trials=1))
    held = [open_study(url) for _ in range(5)]
    assert all(len(study.study.trials) == len(study.entries()) == 1 for study in held)
    with psycopg.connect(url, autocommit=True) as connection:
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        assert wait_until(lambda: connection.execute(query).fetchone() == (1,), seconds=20)


def test_numpy_numbers_make_a_budget_like_any_other(url, new_study):
    study = run(new_study(url, trials=np.int64(2), members=np.int32(3), seed=np.uint8(1)))
    assert json.loads(json.dumps(read_status([study])[0].as_dict()))["planned"] == 2


def test_a_smaller_budget_does_not_cut_a_running_search_short(url, new_study, caplog):
    class Interrupted(DummyObjective):
        def __call__(self, leg, *callbacks):
            if leg.entry.number < 2:
                new_study(url, trials=[2, 7][leg.entry.number])
            return super().__call__(leg, *callbacks)

    study = new_study(url, trials=5)
    with Worker(study.database, lambda _: Interrupted()).running() as worker:
        worker.serve([study])
    assert len(study.entries()) == 7
    assert "running with a budget of 5 trials, which stays" in caplog.text


def test_a_smaller_budget_for_a_stopped_search_is_announced(sqlite_url, new_study, caplog):
    new_study(sqlite_url)
    assert len(run(new_study(sqlite_url, trials=2)).entries()) == 2
    assert "changes from the whole space to 2 trials" in caplog.text


@pytest.mark.filterwarnings("ignore::starnet.data.errors.DataWarning")
def test_a_study_that_dropped_its_rows_with_no_outcome_resumes_with_them(sqlite_url, new_study):
    x = np.random.default_rng(0).normal(size=(200, 3))
    dataset = prepare(x[:, :1], np.where(np.arange(200) < 20, np.nan, x[:, 1]), x[:, 2] > 0)
    before = run(new_study(sqlite_url, dataset=dataclasses.replace(dataset, unobserved=None), trials=1))
    after = new_study(sqlite_url, dataset=dataset)
    assert (after.id, len(after.entries()), len(after.dataset().unobserved.y)) == (before.id, 1, 20)
    assert open_study(sqlite_url).fingerprint == dataset.fingerprint()


def test_a_sql_ascii_database_keeps_any_text(postgres, new_study):
    url = postgres.new_database("ENCODING SQL_ASCII TEMPLATE template0 LOCALE 'C'")
    run(new_study(url, name="étude ≤ 2", trials=2))
    assert len(open_study(url, "étude ≤ 2").study.trials) == 2


@pytest.mark.skipif(not find_pgbouncer(), reason="PgBouncer is not installed")
def test_a_pooler_in_transaction_mode_serves_and_its_other_clients_are_left_alone(postgres, new_study):
    with postgres.pgbouncer() as port:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        for name in ("first", "second"):
            assert len(run(new_study(url, name=name, trials=12)).study.trials) == 12
        with ExitStack() as stack:
            clients = [stack.enter_context(psycopg.connect(url)) for _ in range(4)]
            query = "SELECT current_setting('lock_timeout'), count(*) FROM pg_prepared_statements"
            assert [client.execute(query).fetchone() for client in clients] == [("0", 0)] * 4


def test_another_release_or_format_is_refused(sqlite_url, new_study):
    database = new_study(sqlite_url).database
    database.write(lambda connection: connection.execute(update(tables.studies).values(release="9.0.0")))
    with pytest.raises(StarnetError, match=r"made by starnet-search 9\.0\.0"):
        run_studies(open_studies(database))
    assert open_study(database).entries() == []
    database.write(lambda connection: connection.execute(update(tables.format_version).values(version=99)))
    with pytest.raises(InputError, match="format version 99"):
        Database(sqlite_url)


def test_odd_characters_in_a_path_or_a_name_stay_as_they_are(tmp_path, new_study):
    url, name = f"sqlite:///{tmp_path}/{{a}} b é.db", 'it\'s {x}; "../%s"'
    run(new_study(url, name=name, trials=1))
    study = open_study(url, name)
    assert len(study.study.trials) == 1
    assert study.file_stem == "it-s-x-s"
    assert {path.name.partition(".")[0] for path in tmp_path.iterdir()} == {"{a} b é"}

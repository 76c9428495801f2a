"""Real processes and a real server, with trials that only sleep so that faults can be placed inside them."""

import dataclasses
import os
import resource
import shutil
import signal
from collections import Counter

import optuna
import psycopg
import pytest
from sqlalchemy import select

from benchmarks.dummy_worker import dummy_score, read_log
from starnet.search import Spec, delete_study, load_preset, open_study
from starnet.search.status import read_status
from starnet.search.storage import tables
from starnet.search.storage.record import model_blob
from starnet.search.strategy.selection import ranked
from starnet.search.strategy.space import configuration_key
from starnet.search.trial import State
from starnet.search.workers.claims import MAX_FAILURES

GRACE = 3

# Stops itself in its first claim, holding the study's lock, with the trial written but not committed.
FREEZES_IN_THE_LOCK = """
import os, signal
from benchmarks import dummy_worker
from starnet.search.workers.claims import Claims

start = Claims._start
def start_and_freeze(*arguments):
    Claims._start = start
    entry = start(*arguments)
    os.kill(os.getpid(), signal.SIGSTOP)
    return entry
Claims._start = start_and_freeze
dummy_worker.main()
"""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "executions.log"


@pytest.fixture
def worker(spawn, log):
    def start(url, seconds=0.0, grace=30, program=("-m", "benchmarks.dummy_worker"), **options):
        return spawn(url, *program, log, "--seconds", seconds, "--grace", grace, **options)

    return start


def succeed(*processes):
    errors = [process.communicate(timeout=240)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), errors
    return "".join(errors)


def starts_by(process, log):
    return [record["key"] for record in read_log(log, "start") if record["pid"] == process.pid]


def executions(log):
    return Counter(record["key"] for record in read_log(log, "start"))


def assert_best_has_its_model(study):
    def check(connection):
        names = set(connection.scalars(select(tables.chunks.c.name)))
        assert all(model_blob(entry.number) in names for entry in ranked(study.read(connection)[1])[:3])

    study.database.read(check)


def assert_each_finished_once(study, expected):
    trials = optuna.load_study(study_name=study.name, storage=study.database.optuna).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * expected
    assert len({configuration_key(trial.params) for trial in trials}) == expected
    assert all(trial.value == dummy_score(trial.params) for trial in trials)
    assert study.model_bytes().strip() == study.best().configuration.encode()


def test_the_grid_survives_repeated_kills(url, new_study, worker, log, wait_until):
    study = new_study(url)
    survivor = worker(url, seconds=0.2)
    for _ in range(3):
        victims = [worker(url, seconds=0.02) for _ in range(2)]
        for victim in victims:
            wait_until(lambda victim=victim: len(starts_by(victim, log)) >= 3)
            victim.kill()
            victim.wait()
            assert_best_has_its_model(study)
    assert not read_status([study])[0].finished
    succeed(survivor, worker(url))
    assert_each_finished_once(study, 216)
    assert executions(log).total() <= 216 + 6


def test_a_trial_that_kills_every_worker_is_given_up(sqlite_url, new_study, worker, log, wait_until):
    study = new_study(sqlite_url, trials=1)
    for _ in range(MAX_FAILURES):
        victim = worker(sqlite_url, seconds=600)
        wait_until(lambda victim=victim: starts_by(victim, log))
        victim.kill()
        victim.wait()
    succeed(worker(sqlite_url))
    failed, completed = study.study.trials
    assert (failed.state.name, completed.state.name) == ("FAIL", "COMPLETE")
    assert "died" in failed.user_attrs["failure"]
    assert executions(log)[configuration_key(failed.params)] == MAX_FAILURES


def test_a_worker_paused_past_its_grace_loses_its_trial(url, new_study, worker, log, wait_until):
    study = new_study(url, trials=12)
    paused = worker(url, seconds=3, grace=GRACE)
    [key] = wait_until(lambda: starts_by(paused, log))
    # Paused while we hold the write lock, so that it cannot be holding it.
    study.database.write(lambda _: paused.send_signal(signal.SIGSTOP))
    succeed(worker(url, grace=GRACE))
    paused.send_signal(signal.SIGCONT)
    assert "result is dropped" in succeed(paused)
    assert_each_finished_once(study, 12)
    assert executions(log)[key] == 2
    assert executions(log).total() == 13


def test_postgres_goes_on_past_a_worker_frozen_in_the_lock(postgres, new_study, worker, log):
    url = postgres.new_database()
    study = new_study(url, trials=12)
    frozen = worker(url, grace=GRACE, program=("-c", FREEZES_IN_THE_LOCK))
    os.waitpid(frozen.pid, os.WUNTRACED)
    succeed(worker(url))
    frozen.send_signal(signal.SIGCONT)
    succeed(frozen)
    assert_each_finished_once(study, 12)
    assert executions(log).total() == 12


def test_sqlite_waits_for_a_worker_frozen_in_the_lock_and_says_why(sqlite_url, new_study, worker, log):
    study = new_study(sqlite_url, trials=12)
    frozen = worker(sqlite_url, grace=GRACE, program=("-c", FREEZES_IN_THE_LOCK))
    os.waitpid(frozen.pid, os.WUNTRACED)
    waiting = worker(sqlite_url, grace=GRACE)
    assert "one write lock" in waiting.stderr.readline()
    assert read_status([study])[0].entries == []
    frozen.send_signal(signal.SIGCONT)
    succeed(frozen, waiting)
    assert_each_finished_once(study, 12)
    assert executions(log).total() == 12


def test_a_postgres_restart_loses_and_repeats_nothing(postgres, new_study, worker, log, wait_until):
    url = postgres.new_database()
    study = new_study(url)
    workers = [worker(url, seconds=0.1, grace=GRACE) for _ in range(3)]
    wait_until(lambda: all(starts_by(process, log) for process in workers))
    postgres.stop()
    try:
        for process in workers:  # by then every lease has lapsed
            message = process.stderr.readline()
            assert "Trying again" in message
            assert postgres.password not in message
    finally:
        postgres.start()
    succeed(*workers)
    assert_each_finished_once(study, 216)
    assert executions(log).total() == 216


def test_workers_in_other_time_zones_are_not_taken_for_dead(postgres, new_study, worker, log):
    url = postgres.new_database()
    study = new_study(url, trials=4)
    zones = ["Pacific/Kiritimati", "America/Los_Angeles"]
    succeed(*(worker(url, seconds=GRACE + 1, grace=GRACE, env={"TZ": z, "PGTZ": z}) for z in zones))
    assert_each_finished_once(study, 4)
    assert executions(log).total() == 4


def test_a_full_disk_leaves_a_sqlite_study_resumable(sqlite_url, tmp_path, new_study, worker):
    study = new_study(sqlite_url, dataclasses.replace(load_preset("paper-fast"), keep_models=30), trials=30)
    limit = max(path.stat().st_size for path in tmp_path.glob("studies.db*")) + 400_000
    cramped = worker(sqlite_url, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    message = cramped.communicate(timeout=240)[1]
    assert cramped.returncode == 1
    assert "disk" in message
    assert message.count("\n") == 1
    assert 0 < sum(entry.state == State.COMPLETE for entry in study.entries()) < 30
    assert_best_has_its_model(study)
    succeed(worker(sqlite_url))
    assert_each_finished_once(study, 30)


def test_a_model_that_postgres_cannot_write_leaves_its_trial_waiting(postgres, new_study, worker):
    url = postgres.new_database()
    study = new_study(url, trials=5)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;"
            "CREATE TRIGGER refuse BEFORE INSERT ON starnet_chunks EXECUTE FUNCTION refuse()"
        )
        assert "disk_full" in worker(url).communicate(timeout=240)[1]
        assert [trial.state.name for trial in study.study.trials] == ["WAITING"]
        connection.execute("DROP TRIGGER refuse ON starnet_chunks")
    succeed(worker(url))
    assert_each_finished_once(study, 5)


def test_a_copy_of_the_sqlite_file_alone_is_whole_after_a_kill(
    sqlite_url, tmp_path, new_study, worker, log, wait_until
):
    new_study(sqlite_url)
    victim = worker(sqlite_url, seconds=0.3)
    started = wait_until(lambda: len(keys := starts_by(victim, log)) > 3 and keys)
    victim.kill()
    victim.wait()
    shutil.copy(tmp_path / "studies.db", tmp_path / "copy.db")
    copy = open_study(f"sqlite:///{tmp_path / 'copy.db'}")
    assert {entry.configuration for entry in ranked(copy.entries())} >= set(started[:-1])
    assert_best_has_its_model(copy)


def test_deleting_studies_under_busy_workers_troubles_nobody(postgres, new_study, worker, log, wait_until):
    url = postgres.new_database()
    endless = Spec({"width": list(range(1, 1001)), "layers": [1, 2, 3]})
    studies = [new_study(url, endless, f"study-{number}") for number in range(6)]
    workers = [worker(url) for _ in range(3)]
    for study in studies:
        wait_until(lambda study=study: len({entry.worker for entry in study.entries()} - {None}) > 1)
        delete_study(study)
    assert "Traceback" not in succeed(*workers)
    with psycopg.connect(url) as connection:
        for table in ("trials", "trial_system_attributes", "starnet_chunks", "starnet_studies"):
            assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)

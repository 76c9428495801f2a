"""The `starnet` command in real processes, training real networks for a few steps."""

import json
import os
import signal
from collections import Counter
from contextlib import suppress

import pytest

from starnet.models.training.kernel.entry import compiled_steps
from starnet.search import Database, create_study, load_preset, open_study, run_studies
from starnet.search.errors import StudyNotFound
from starnet.search.status import read_status
from starnet.search.trial import State
from starnet.search.workers.claims import Claims

STARNET = ("-m", "starnet.cli")
TINY = {"members": 2, "steps": 2}

# The command itself, with a line in a file for every trial that it begins to train.
COUNTED_STARNET = """
import json, os
from starnet.cli.main import console
from starnet.search.objective import TrainingObjective

train = TrainingObjective.__call__
def counted(self, leg, *callbacks):
    with open("executions.log", "a") as log:
        log.write(json.dumps([os.getpid(), json.dumps(leg.entry.params)]) + "\\n")
    return train(self, leg, *callbacks)
TrainingObjective.__call__ = counted
console()
"""


def scores(study):
    return {entry.configuration: entry.score for entry in study.entries()}


def succeed(process):
    output, errors = process.communicate(timeout=400)
    assert process.returncode == 0, errors
    return output


def running(study):
    return [entry for entry in study.entries() if entry.state == State.RUNNING]


@pytest.fixture(scope="module")
def single_worker_scores(tmp_path_factory, demo):
    with Database(f"sqlite:///{tmp_path_factory.mktemp('single')}/s.db", create=True) as database:
        study = create_study(database, demo, load_preset("paper-fast").overridden(**TINY))
        run_studies([study])
        return scores(study)


def test_eight_searches_on_an_empty_database_share_the_grid(url, spawn, tmp_path, single_worker_scores):
    command = [
        "search",
        "demo",
        "--preset",
        "paper-fast",
        "--members",
        2,
        "--steps",
        2,
        "--jobs",
        1,
        "--json",
    ]
    searches = [spawn(url, "-c", COUNTED_STARNET, *command) for _ in range(8)]
    results = [json.loads(succeed(search)) for search in searches]
    executions = [json.loads(line) for line in (tmp_path / "executions.log").read_text().splitlines()]
    assert list(Counter(params for _, params in executions).values()) == [1] * 216
    assert len({pid for pid, _ in executions}) > 1
    study = open_study(url)
    assert [trial.state.name for trial in study.study.trials] == ["COMPLETE"] * 216
    assert scores(study) == single_worker_scores
    assert all(result == results[0] for result in results)


def test_a_waiting_worker_needs_only_the_url(
    postgres, spawn, tmp_path, new_study, wait_until, single_worker_scores
):
    url = postgres.new_database()
    (empty := tmp_path / "empty").mkdir()
    worker = spawn(url, *STARNET, "worker", "--wait", cwd=empty)
    for name in ("first", "second"):
        study = new_study(url, name=name, trials=3, **TINY)
        wait_until(lambda study=study: read_status([study])[0].finished)
        assert len(scores(study)) == 3
        assert scores(study).items() <= single_worker_scores.items()
    assert worker.poll() is None
    assert list(empty.iterdir()) == []


@pytest.mark.parametrize(("stop", "workers"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_a_signal_hands_back_trials_in_mid_training(sqlite_url, spawn, new_study, wait_until, stop, workers):
    study = new_study(sqlite_url, steps=10_000_000, trials=4)
    process = spawn(sqlite_url, *STARNET, "worker", "--workers", workers)
    wait_until(lambda: len(running(study)) == workers)
    status = read_status([study])[0].as_dict()
    assert process.pid in [worker["pid"] for worker in status["workers"]]
    process.send_signal(stop)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + stop
    assert "Traceback" not in errors
    assert [(entry.state, entry.failures) for entry in study.entries()] == [("WAITING", 0)] * workers
    assert [trial.state.name for trial in study.study.trials] == ["WAITING"] * workers


def test_a_local_worker_that_cannot_respond_has_its_trial_handed_back(postgres, spawn, new_study, wait_until):
    study = new_study(url := postgres.new_database(), steps=10_000_000, trials=4)
    process = spawn(url, *STARNET, "worker", "--workers", 2)
    wait_until(lambda: len(running(study)) == 2)
    [other] = [worker.pid for worker in read_status([study])[0].workers if worker.pid != process.pid]
    os.kill(other, signal.SIGSTOP)  # as when it is starved of the processor, or deep in compiled code
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)
    assert [(entry.state, entry.failures) for entry in study.entries()] == [("WAITING", 0)] * 2


def test_the_kernel_is_loaded_before_the_first_trial_s_clock_starts(sqlite_url, new_study, monkeypatch):
    study, loaded_at_claim, take = new_study(sqlite_url, trials=1, **TINY), [], Claims.take

    def noting(*arguments, **options):
        loaded_at_claim.append(compiled_steps.cache_info().currsize)
        return take(*arguments, **options)

    monkeypatch.setattr(Claims, "take", noting)
    compiled_steps.cache_clear()
    run_studies([study])
    assert loaded_at_claim[0] == 1


def test_local_workers_stop_with_a_killed_search_and_the_same_command_resumes(sqlite_url, spawn, wait_until):
    command = ["search", "demo", "--preset", "paper-fast", "--members", 4, "--steps", 200, "--trials"]
    search = spawn(sqlite_url, *STARNET, *command, 216, "--workers", 2)
    study = wait_until(lambda: _study_if_created(sqlite_url))
    wait_until(lambda: any(worker.pid != search.pid for worker in read_status([study])[0].workers))
    os.kill(search.pid, signal.SIGKILL)
    search.communicate(timeout=120)  # its pipes close only once its local worker has gone too
    trials = len(study.entries()) + 2
    succeed(spawn(sqlite_url, *STARNET, *command, trials))
    assert [entry.state for entry in study.entries()] == ["COMPLETE"] * trials


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"numpy", "sqlalchemy", "optuna"}),
        ("status", {"torch", "numba", "sklearn"}),
        ("trials", {"torch", "numba", "sklearn"}),
        ("export", {"torch", "numba"}),
    ],
)
def test_reading_commands_skip_the_heavy_imports(sqlite_url, spawn, new_study, command, unwanted):
    run_studies([new_study(sqlite_url, trials=1, **TINY)])
    process = spawn(sqlite_url, "-X", "importtime", *STARNET, command)
    imported = {line.rpartition("|")[2].strip() for line in process.communicate(timeout=120)[1].splitlines()}
    assert process.returncode == 0
    assert "argparse" in imported
    assert not imported & unwanted


def _study_if_created(url):
    with suppress(StudyNotFound):
        return open_study(url)

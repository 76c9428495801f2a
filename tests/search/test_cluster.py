"""A real Dask cluster of processes on this machine, training real networks for a few steps."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pytest
from distributed import Client, Event, LocalCluster, get_worker

from starnet.data.errors import InputError, StarnetError
from starnet.search import open_studies, run_studies
from starnet.search.status import read_status
from starnet.search.storage.blobs import delete_blobs, write_blob
from starnet.search.workers.cluster import starnet_worker

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, **LOCAL) as cluster:
        yield cluster


def workers(study):
    return read_status([study])[0].workers


def test_a_search_survives_losing_a_node(cluster, postgres, new_study, wait_until, caplog):
    study = new_study(url := postgres.new_database(), members=2, steps=2000, trials=40)
    with Client(cluster, set_as_default=False) as client, ThreadPoolExecutor() as elsewhere:
        search = elsewhere.submit(run_studies, open_studies(url), scheduler=client)
        node = psutil.Process(wait_until(lambda: workers(study))[0].pid).parent()
        assert node.pid in client.run(os.getpid).values()
        for process in [*node.children(), node]:
            process.kill()
        search.result()
        assert client.status == "running"
    assert [trial.state.name for trial in study.study.trials] == ["COMPLETE"] * 40
    assert len({entry.configuration for entry in study.entries()}) == 40
    assert "was lost" in caplog.text


def test_ctrl_c_stops_the_cluster_s_workers_and_hands_back_their_trials(
    cluster, postgres, new_study, spawn, wait_until
):
    study = new_study(url := postgres.new_database(), steps=10_000_000, trials=4)
    process = spawn(url, "-m", "starnet.cli", "worker", "--scheduler", cluster.scheduler_address)
    started = wait_until(lambda: len(found := workers(study)) == 2 and found)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal.SIGINT
    assert "Traceback" not in errors
    assert [(entry.state, entry.failures) for entry in study.entries()] == [("WAITING", 0)] * 2
    assert not any(psutil.pid_exists(worker.pid) for worker in started)
    wait_until(lambda: not any("starnet" in str(key) for key in list(cluster.scheduler.tasks)))


def test_a_search_waits_for_slow_nodes_to_stop_their_workers(cluster, postgres, new_study, monkeypatch):
    def slowly(*arguments):
        outcome = starnet_worker(*arguments)
        time.sleep(1)
        Event(f"stopped on {get_worker().address}").set()
        return outcome

    def interrupt(study, _):
        if len(workers(study)) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("starnet.search.workers.cluster.starnet_worker", slowly)
    study = new_study(postgres.new_database(), steps=10_000_000, trials=4)
    with Client(cluster, set_as_default=False) as client:
        with pytest.raises(KeyboardInterrupt):
            run_studies([study], scheduler=client, on_progress=interrupt)
        assert [Event(f"stopped on {node}", client).is_set() for node in client.nthreads()] == [True] * 2


def test_a_killed_worker_is_started_again_and_all_stop_with_the_scheduler(
    sqlite_url, new_study, wait_until, monkeypatch
):
    monkeypatch.setattr("starnet.search.workers.cluster.CONNECT_SECONDS", 3)
    study = new_study(sqlite_url, steps=10_000_000, trials=4)
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "3s"})
    with impatient, LocalCluster(n_workers=1, **LOCAL) as own, ThreadPoolExecutor() as elsewhere:
        search = elsewhere.submit(run_studies, open_studies(sqlite_url), scheduler=own.scheduler_address)
        [first] = wait_until(lambda: workers(study))
        os.kill(first.pid, signal.SIGKILL)
        [second] = wait_until(lambda: [worker for worker in workers(study) if worker.pid != first.pid])
        own.sync(own.scheduler.close)
        with pytest.raises(StarnetError, match="scheduler was lost"):
            search.result()
    wait_until(lambda: not psutil.pid_exists(second.pid))
    assert [(entry.state, entry.failures) for entry in study.entries()] == [("WAITING", 1)]


def test_the_workers_errors_are_reported_without_the_password(cluster, postgres, new_study, caplog):
    study = new_study(postgres.new_database(), trials=2)

    def damage(connection):
        delete_blobs(connection, study.id, ["dataset"])
        write_blob(connection, study.id, "dataset", b"no table")

    study.database.write(damage)
    with pytest.raises(StarnetError, match=r"Every worker.*tcp://127\.0\.0\.1.*damaged") as raised:
        run_studies([study], scheduler=cluster)
    assert postgres.password not in str(raised.value) + caplog.text + str(cluster.get_logs())


def test_a_scheduler_that_is_not_there_is_named(sqlite_url, new_study, monkeypatch):
    monkeypatch.setattr("starnet.search.workers.cluster.CONNECT_SECONDS", 0.2)
    study = new_study(sqlite_url)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach a Dask scheduler at tcp"):
            run_studies([study], scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
    with pytest.raises(InputError, match="Leave out workers"):
        run_studies([study], scheduler="unused", workers=2)

"""Running studies on this machine: one worker in this process, and any others in processes of their own."""

import json
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from ...data.errors import InputError, StarnetError
from ...models.settings import whole_number
from ..errors import StudyNotFound
from ..storage.catalog import find_studies, sweep, unfinished_studies
from ..storage.database import GRACE_SECONDS, Database
from ..storage.record import StudyRecord
from .worker import OnProgress, Worker

MAX_WORKERS = 256
_WAIT_SECONDS = 2.0
_STOP_SECONDS = 0.9
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

logger = logging.getLogger(__name__)


def run_studies(
    studies: Sequence[StudyRecord],
    *,
    workers: int = 1,
    n_jobs: int = -1,
    device: str = "cpu",
    timeout: float | None = None,
    on_progress: OnProgress | None = None,
) -> int:
    """Work on studies of one database until they finish, with `n_jobs` cores shared among the workers.

    After `timeout` seconds the running trials are handed back, once each study has one that completed.
    Returns the number of trials that this process ran.
    """
    check_resources(workers, n_jobs, timeout, device)
    deadline = None if timeout is None else time.time() + timeout
    studies = unfinished_studies(studies)
    if not studies or workers == 0:
        return 0
    for study in studies:
        study.check_release()
    database = studies[0].database
    own_cores, *other_cores = share_cores(n_jobs, workers)
    orders = {
        "url": database.url.render_as_string(hide_password=False),
        "studies": [study.id for study in studies],
        "device": device,
        "deadline": deadline,
        "grace": database.grace,
    }
    with (
        _processes([orders | {"cores": cores} for cores in other_cores]) as tell_to_stop,
        _training_worker(database, device, own_cores, deadline, on_progress) as worker,
    ):
        try:
            worker.serve(studies)
        finally:
            tell_to_stop()  # now, so that all hand back their trials at the same time
    return worker.trials_run


def serve_forever(
    storage: str | None,
    name: str | None,
    *,
    n_jobs: int = -1,
    device: str = "cpu",
    grace: float = GRACE_SECONDS,
) -> None:
    """Work on every unfinished study, or those called `name`, as they appear."""
    check_resources(1, n_jobs, None, device)
    logger.info("Waiting for studies. Ctrl-C stops this worker.")
    database = _wait_for_database(storage, grace)
    with database, _training_worker(database, device, share_cores(n_jobs, 1)[0]) as worker:
        admitted: dict[str, StudyRecord | None] = {}
        while True:
            sweep(database)
            with suppress(StudyNotFound):
                admitted = {
                    study.id: admitted[study.id] if study.id in admitted else _admit(study)
                    for study in unfinished_studies(find_studies(database, name))
                }
                worker.visit([study for study in admitted.values() if study is not None])
            time.sleep(_WAIT_SECONDS)


def share_cores(n_jobs: int, workers: int) -> list[int]:
    """Each worker's threads. They add up to the cores allowed, unless there are more workers than cores."""
    available = cpu_count()
    cores = min(n_jobs, available) if n_jobs > 0 else max(available + 1 + n_jobs, 1)
    return [max(cores // workers + (index < cores % workers), 1) for index in range(workers)]


def check_resources(workers: int, n_jobs: int, timeout: float | None, device: str) -> None:
    whole_number("workers", workers, 0, MAX_WORKERS)
    if not isinstance(n_jobs, int) or n_jobs == 0:
        raise InputError(
            f"The number of cores must be a positive whole number, or -1 for all; not {n_jobs!r}."
        )
    if timeout is not None and not 0 <= timeout < math.inf:
        raise InputError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}.")
    if device != "cpu" and workers > 0:
        from ...models.training.run import check_device

        check_device(device)


def _admit(study: StudyRecord) -> StudyRecord | None:
    """One study of another release must not end a worker that serves the rest."""
    try:
        study.check_release()
        logger.info(f"Serving {study.name}, a search of {study.spec.members}-member models.")
    except StarnetError as error:
        logger.warning(error)
        return None
    return study


def _wait_for_database(storage: str | None, grace: float) -> Database:
    while True:
        with suppress(StudyNotFound):
            return Database(storage, grace=grace)
        time.sleep(_WAIT_SECONDS)


@contextmanager
def _training_worker(
    database: Database,
    device: str,
    cores: int,
    deadline: float | None = None,
    on_progress: OnProgress | None = None,
) -> Iterator[Worker]:
    # This loads torch and numba, which a search that has already finished can do without.
    from ..objective import TrainingObjective

    objective = partial(TrainingObjective, device=device, n_jobs=cores)
    worker = Worker(database, objective, device=device, deadline=deadline, on_progress=on_progress)
    with threadpool_limits(cores), worker.running():
        yield worker


@contextmanager
def _processes(all_orders: list[dict[str, Any]]) -> Iterator[Any]:
    """Start a worker for each set of orders. Each stops when its standard input closes, as on our death."""
    started: list[subprocess.Popen[bytes]] = []
    with ExitStack() as pipes:
        try:
            for orders in all_orders:
                started.append(process := _start(orders["cores"]))
                assert process.stdin is not None
                # On standard input, since the URL may hold a password and command lines are public.
                pipes.enter_context(process.stdin).write(json.dumps(orders).encode() + b"\n")
                process.stdin.flush()
            yield pipes.close
        finally:
            pipes.close()
            give_up = time.monotonic() + _STOP_SECONDS
            for process in started:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(give_up - time.monotonic(), 0))
                process.kill()
                process.wait()


def _start(cores: int) -> subprocess.Popen[bytes]:
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(cores))
    command = [sys.executable, "-P", "-c", f"from {__name__} import _obey_orders; _obey_orders()"]
    # A session of its own, so that Ctrl-C reaches it once, through us.
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment, start_new_session=True
    )


def _obey_orders() -> None:
    def interrupt_at_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal.raise_signal(signal.SIGTERM)
        time.sleep(5)
        os._exit(1)  # Python drops an interrupt that lands in a finaliser

    try:
        orders = json.loads(sys.stdin.readline())
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Thread(target=interrupt_at_end_of_input, daemon=True).start()
        database = Database(orders["url"], grace=orders["grace"])
        studies = {study.id: study for study in find_studies(database)}
        with _training_worker(database, orders["device"], orders["cores"], orders["deadline"]) as worker:
            worker.serve([studies[study_id] for study_id in orders["studies"] if study_id in studies])
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except StarnetError as error:
        print(f"A local worker stopped: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        pass
    os._exit(0)  # unloading torch takes longer than our parent waits

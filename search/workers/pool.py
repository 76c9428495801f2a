"""Running studies: one worker in this process and any others beside it, or all of them on a Dask cluster."""

import logging
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from ...data.errors import InputError, StarnetError
from ...models.conventions import checked_jobs
from ...models.settings import whole_number
from ..errors import StudyNotFound
from ..storage.catalog import find_studies, sweep, unfinished_studies
from ..storage.database import GRACE_SECONDS, Database
from ..storage.record import StudyRecord
from .cluster import run_on_cluster
from .processes import Orders, training_objective, worker_process
from .worker import OnProgress, Worker, hand_back

MAX_WORKERS = 256
_WAIT_SECONDS = 2.0

logger = logging.getLogger(__name__)


def run_studies(
    studies: Sequence[StudyRecord],
    *,
    workers: int = 1,
    n_jobs: int | None = -1,
    device: str = "cpu",
    timeout: float | None = None,
    on_progress: OnProgress | None = None,
    scheduler: Any = None,
) -> int:
    """Work on studies of one database until they finish, with `n_jobs` cores shared among the workers.

    With a `scheduler` (a Dask address, cluster or client), each of its workers runs one, on `n_jobs` cores or
    else on as many as it has threads. After `timeout` seconds the running trials are handed back, once each
    study has one that completed. Returns the number of trials that this process ran.
    """
    check_resources(workers, n_jobs, timeout, device, scheduler)
    workers, n_jobs = int(workers), checked_jobs(n_jobs)
    deadline = None if timeout is None else time.time() + float(timeout)
    studies = unfinished_studies(studies)
    if not studies or workers == 0:
        return 0
    for study in studies:
        study.check_release()
    database, group = studies[0].database, uuid.uuid4().hex[:16]
    url = database.url.render_as_string(hide_password=False)
    orders = Orders(url, [study.id for study in studies], database.grace, group, device, n_jobs, deadline)
    if scheduler is not None:
        with database.patient():
            try:
                run_on_cluster(scheduler, studies, orders, on_progress)
            finally:
                hand_back(database, studies, group)
        return 0
    own_cores, *other_cores = share_cores(n_jobs, workers)
    objective = partial(training_objective, device=device, cores=own_cores)
    worker = Worker(
        database, objective, device=device, deadline=deadline, on_progress=on_progress, group=group
    )
    worker.announce(studies)
    with worker.running(whole_group=group), ExitStack() as others:
        for cores in other_cores:
            others.enter_context(worker_process(replace(orders, cores=cores)))
        with _limited(own_cores):
            worker.serve(studies)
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
    [cores] = share_cores(n_jobs, 1)
    worker = Worker(database, partial(training_objective, device=device, cores=cores), device=device)
    with _limited(cores), worker.running():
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


def check_resources(
    workers: int, n_jobs: int | None, timeout: float | None, device: str, scheduler: Any = None
) -> None:
    whole_number("workers", workers, 0, MAX_WORKERS)
    if scheduler is not None and workers != 1:
        raise InputError(
            "With a scheduler, the cluster's size sets the number of workers. Leave out workers."
        )
    checked_jobs(n_jobs)
    if timeout is not None and not 0 <= timeout < math.inf:
        raise InputError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}.")
    if device != "cpu" and workers > 0 and scheduler is None:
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
def _limited(cores: int) -> Iterator[None]:
    import_module("..objective", __package__)  # first, since only libraries that are loaded can be limited
    with threadpool_limits(cores):
        yield

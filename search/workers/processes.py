"""A worker in a process of its own, which is ended by killing it. Its parent hands back its trial."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import IO

from ...data.errors import StarnetError
from ..storage.catalog import find_studies
from ..storage.database import Database
from ..storage.record import StudyRecord
from .worker import Objective, Worker

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The first is for POSIX, and the second for Windows.
_BEYOND_CTRL_C = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


@dataclass(frozen=True)
class Orders:
    url: str = field(repr=False)  # with any password
    studies: list[str]
    grace: float
    group: str
    device: str
    cores: int
    deadline: float | None


def training_objective(study: StudyRecord, device: str, cores: int) -> Objective:
    # This loads torch and numba, which a search that has already finished can do without.
    from ...models.training.kernel.entry import compiled_steps
    from ..objective import TrainingObjective

    objective = TrainingObjective(study, device=device, n_jobs=cores)
    if device == "cpu":
        compiled_steps()  # now, so that it is no part of the first trial's time
    return objective


@contextmanager
def worker_process(orders: Orders, errors: IO[bytes] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(orders.cores))
    command = [sys.executable, "-P", "-c", f"from {__name__} import _obey_orders; _obey_orders()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": errors}
    with subprocess.Popen(command, **pipes, bufsize=0, env=environment, **_BEYOND_CTRL_C) as process:  # type: ignore[call-overload]
        try:
            with suppress(OSError):  # it has already ended
                # On standard input, since the URL may hold a password and command lines are public.
                process.stdin.write(json.dumps(asdict(orders)).encode() + b"\n")
            yield process
        finally:
            process.kill()


def _obey_orders() -> None:
    def leave_when_orphaned() -> None:
        os.read(parent, 1)
        worker.leave()
        os._exit(1)

    orders = Orders(**json.loads(sys.stdin.readline()))
    # On Windows, loading SciPy's libraries touches standard input, and so would wait for that read for ever.
    parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        database = Database(orders.url, grace=orders.grace)
        studies = {study.id: study for study in find_studies(database)}
        worker = Worker(
            database,
            lambda study: training_objective(study, orders.device, orders.cores),
            device=orders.device,
            deadline=orders.deadline,
            group=orders.group,
        )
        threading.Thread(target=leave_when_orphaned, daemon=True).start()
        with worker.running():
            worker.serve([studies[study_id] for study_id in orders.studies if study_id in studies])
    except StarnetError as error:
        print(f"A worker stopped: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # without waiting for torch to unload

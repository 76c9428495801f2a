"""Running the workers on a Dask cluster: one on each of its workers, also on those that join later.

Dask only places them. They claim trials in the database as any worker does, so a lost node loses nothing.
"""

import logging
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ...data.errors import InputError, StarnetError
from ..storage.catalog import unfinished_studies
from ..storage.record import StudyRecord
from ..storage.url import strip_password
from .processes import Orders, worker_process
from .worker import OnProgress

CONNECT_SECONDS = 10
POLL_SECONDS = 0.5
STOP_SECONDS = 15
MAX_STARTS = 4  # on one of Dask's workers, where ours keeps being killed

logger = logging.getLogger(__name__)


def run_on_cluster(
    scheduler: Any, studies: Sequence[StudyRecord], orders: Orders, on_progress: OnProgress | None
) -> None:
    """Return once the studies are over or the time is up. The caller hands back the group's trials."""
    with _connected(scheduler) as client:
        placement, reported = _Placement(client, orders), _failures(studies)
        try:
            while (unfinished := unfinished_studies(studies)) and placement.tend():
                for failure in _failures(unfinished[:1]) - reported:
                    logger.warning(failure)
                    reported.add(failure)
                if on_progress is not None:
                    on_progress(unfinished[0], 0.0)
                time.sleep(POLL_SECONDS)
        except OSError as error:
            raise StarnetError(f"The Dask scheduler was lost ({error}). The same command resumes.") from None
        finally:
            placement.stop()


class _Placement:
    """A task for each of Dask's workers."""

    def __init__(self, client: Any, orders: Orders) -> None:
        self._client, self._orders = client, orders
        self._tasks: dict[str, Any] = {}
        self._starts: Counter[str] = Counter()
        self._error: str | None = None
        self._waiting = False

    def tend(self) -> bool:
        """Start what is missing and report what has ended. False once a worker finds the studies over."""
        if self._client.status != "running":
            raise OSError("it closed the connection")
        present = self._client.nthreads()
        for address, task in list(self._tasks.items()):
            if address not in present:
                logger.warning(f"The Dask worker {address} was lost. Another will take over its trial.")
                self._tasks.pop(address).cancel()
            elif task.done():
                code, message = self._outcome(self._tasks.pop(address))
                if code == 0:
                    return False
                self._error = strip_password(f"{address}: {message}")
                logger.warning(self._error)
                self._starts[address] += MAX_STARTS * (code > 0)  # it would meet the same error again
        for address, threads in present.items():
            if address not in self._tasks and self._starts[address] < MAX_STARTS:
                self._start(address, threads)
        if present and not self._tasks:
            raise StarnetError(f"Every worker on the cluster has stopped. The last was {self._error}")
        if not present and not self._waiting:
            logger.info("The Dask cluster has no workers. Waiting for some; Ctrl-C stops.")
        self._waiting = not present
        return True

    def stop(self) -> None:
        """Wait for the workers to end, or one could claim a trial again after it has been handed back."""
        from distributed import Event

        with suppress(Exception):  # with the scheduler gone, the tasks stop by themselves
            stop, deadline = Event(self._orders.group, self._client), time.monotonic() + STOP_SECONDS
            stop.set()
            # Dask's own `wait` needs a default client.
            while self._unfinished() & self._client.nthreads().keys() and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 10)
            if not self._unfinished():
                stop.clear()  # else it stays set, for a node that answers late
            self._client.cancel(list(self._tasks.values()))

    def _unfinished(self) -> set[str]:
        return {address for address, task in self._tasks.items() if not task.done()}

    def _start(self, address: str, threads: int) -> None:
        orders = self._orders
        self._starts[address] += 1
        orders = replace(orders, cores=orders.cores if orders.cores > 0 else threads)
        # Machines' clocks differ, so the time left is sent, and not the deadline.
        seconds = None if orders.deadline is None else orders.deadline - time.time()
        arguments = orders, seconds, socket.gethostname()
        self._tasks[address] = self._client.submit(starnet_worker, *arguments, workers=[address], pure=False)

    @staticmethod
    def _outcome(task: Any) -> tuple[int, str]:
        from distributed import KilledWorker

        try:
            return task.result()
        except Exception as error:
            return -1 if isinstance(error, KilledWorker) else 1, f"{type(error).__name__}: {error}"


def starnet_worker(orders: Orders, seconds: float | None, home: str) -> tuple[int, str]:
    """The task: our worker in a process of its own, since Dask cannot stop a thread. Says how it ended."""
    from distributed import Event

    if orders.url.startswith("sqlite") and socket.gethostname() != home:
        return 1, "A SQLite file serves one machine. Give a PostgreSQL database with --storage."
    orders, stop = (
        replace(orders, deadline=None if seconds is None else time.time() + seconds),
        Event(orders.group),
    )
    with tempfile.TemporaryFile() as errors, worker_process(orders, errors) as process:
        while process.poll() is None:
            if stop.wait(timeout=POLL_SECONDS):
                return 0, ""
        errors.seek(0)
        lines = errors.read().decode(errors="replace").splitlines()
    code = process.returncode
    return code, lines[-1] if lines and code > 0 else f"The worker was killed by signal {-code}."


@contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    """`scheduler` is an address, a cluster, or a client, which is left open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install it: pip install 'dask[distributed]'") from None
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def _failures(studies: Sequence[StudyRecord]) -> set[str]:
    failures = set()
    for study in studies:
        with suppress(StarnetError):
            entries = [entry for entry in study.entries() if entry.reason]
            failures |= {f"Trial {entry.number} of {study.name} failed: {entry.reason}" for entry in entries}
    return failures

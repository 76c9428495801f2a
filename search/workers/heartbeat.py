"""A worker's sign of life, and how to tell that another worker has died."""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from sqlalchemy import Connection, Row, delete, insert, select, update

from ..errors import StorageError
from ..storage.database import Database
from ..storage.tables import workers

BEATS_PER_GRACE = 6


class Heartbeat:
    """Keeps this worker's lease fresh, by the database's clock, so that time zones play no part."""

    def __init__(self, database: Database, device: str) -> None:
        self.id = uuid.uuid4().hex
        self._database = database
        self._identity = {"host": socket.gethostname(), "pid": os.getpid(), "pid_space": _pid_space()}
        self._identity["device"] = device
        self._stopping = threading.Event()
        self._last_beat = self._in_touch_since = time.monotonic()
        self._thread = threading.Thread(target=self._keep_beating, name="starnet heartbeat", daemon=True)

    def start(self) -> None:
        self._beat()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        self._database.write(lambda c: c.execute(delete(workers).where(workers.c.worker == self.id)))

    def bury_the_dead(self, connection: Connection) -> set[str]:
        """Remove the workers known to be dead, and return the ids of the rest."""
        # After an outage or a long lock wait every lease has lapsed: give the others time to renew theirs.
        now, grace = time.monotonic(), self._database.grace
        in_touch = now - self._last_beat < grace / 2 and now - self._in_touch_since > grace / 2
        rows = _read_workers(connection, self._database)
        dead = {row.worker for row in rows if _process_ended(row) or (row.lapsed and in_touch)} - {self.id}
        if dead:
            connection.execute(delete(workers).where(workers.c.worker.in_(dead)))
        return {row.worker for row in rows} - dead

    def renew(self, connection: Connection) -> None:
        expires = self._database.backend.now + self._database.grace
        renewal = update(workers).where(workers.c.worker == self.id).values(expires=expires)
        if connection.execute(renewal).rowcount == 0:
            connection.execute(insert(workers).values(worker=self.id, expires=expires, **self._identity))

    def _beat(self) -> None:
        self._database.write(self.renew, lock=self.id)
        now = time.monotonic()
        if now - self._last_beat > self._database.grace / 2:
            self._in_touch_since = now
        self._last_beat = now

    def _keep_beating(self) -> None:
        while not self._stopping.wait(self._database.grace / BEATS_PER_GRACE):
            with suppress(StorageError):  # the worker meets the same error at its next write, and reports it
                self._beat()


def live_workers(connection: Connection, database: Database) -> list[Row]:
    return [row for row in _read_workers(connection, database) if not row.lapsed and not _process_ended(row)]


def _read_workers(connection: Connection, database: Database) -> list[Row]:
    return list(
        connection.execute(select(workers, (workers.c.expires < database.backend.now).label("lapsed")))
    )


@cache
def _pid_space() -> str | None:
    """Equal for processes that can see each other's ids; None where the system cannot tell."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return None


def _process_ended(worker: Row) -> bool:
    """On its own machine a crash shows at once, so a resumed search need not wait out the lease."""
    if worker.pid_space is None or worker.pid_space != _pid_space():
        return False
    try:
        os.kill(worker.pid, 0)
        return "State:\tZ" in Path(f"/proc/{worker.pid}/status").read_text()  # dead, and not yet reaped
    except OSError as error:
        return isinstance(error, ProcessLookupError)

"""Workers' leases, which run on the database's clock so that time zones play no part."""

import os
import socket
from collections.abc import Collection
from functools import cache
from pathlib import Path

from sqlalchemy import Connection, Row, delete, text

from .database import Database
from .tables import workers


def renew(connection: Connection, database: Database, worker: str, device: str, studies: str) -> None:
    statement = (
        "INSERT INTO starnet_workers (worker, host, pid, pid_space, device, studies, expires) "
        f"VALUES (:worker, :host, :pid, :space, :device, :studies, {database.backend.now} + :grace) "
        "ON CONFLICT (worker) DO UPDATE SET studies = excluded.studies, expires = excluded.expires"
    )
    process = {"host": socket.gethostname(), "pid": os.getpid(), "space": _pid_space()}
    lease = {"worker": worker, "device": device, "studies": studies, "grace": database.grace}
    connection.execute(text(statement), process | lease)


def end_leases(connection: Connection, ids: Collection[str]) -> None:
    if ids:
        connection.execute(delete(workers).where(workers.c.worker.in_(ids)))


def all_workers(connection: Connection, database: Database) -> list[Row]:
    query = f"SELECT *, expires < {database.backend.now} AS lapsed FROM starnet_workers"
    return list(connection.execute(text(query)))


def live_workers(connection: Connection, database: Database) -> list[Row]:
    return [row for row in all_workers(connection, database) if not row.lapsed and not process_ended(row)]


def process_ended(worker: Row) -> bool:
    """On its own machine a crash shows at once, so a resumed search need not wait out the lease."""
    if worker.pid_space is None or worker.pid_space != _pid_space():
        return False
    try:
        os.kill(worker.pid, 0)
        return "State:\tZ" in Path(f"/proc/{worker.pid}/status").read_text()  # dead, and not yet reaped
    except OSError as error:
        return isinstance(error, ProcessLookupError)


@cache
def _pid_space() -> str | None:
    """Equal for processes that can see each other's ids; None where the system cannot tell."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return None

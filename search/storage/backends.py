"""What differs between SQLite and PostgreSQL: connecting, locking, the clock and the errors."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Double, Engine, create_engine, event, func, literal_column, select

from ..errors import Busy, StorageError, Unreachable

# Lock waits are short and repeated, so that a waiting process answers Ctrl-C and can say why it waits.
# PostgreSQL queues its waiters; SQLite's poll, ever more rarely, and would starve in a long wait.
POSTGRES_WAIT_SECONDS, SQLITE_WAIT_SECONDS = 1.0, 0.03


class SQLite:
    now = literal_column("(julianday('now') - 2440587.5) * 86400", Double)
    why_busy = (
        "SQLite has one write lock and another process holds it; if that one is paused, resume or end it"
    )

    def __init__(self, url: URL, grace: float) -> None:
        self.path = Path(str(url.database))
        self.optuna_options = {"timeout": 60}
        # The driver's implicit transactions are off, so that `begin` decides when the lock is taken.
        options = {"timeout": SQLITE_WAIT_SECONDS, "isolation_level": None}
        self.engine = create_engine(url, connect_args=options, hide_parameters=True)
        event.listen(self.engine, "connect", self._configure)

    @staticmethod
    def _configure(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")

    def exists(self) -> bool:
        return self.path.exists()

    def begin(self, connection: Connection, write: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    def lock(self, connection: Connection, name: str) -> None:
        """A write transaction already holds the only lock there is."""

    @contextmanager
    def creating(self) -> Iterator[None]:
        if not self.path.parent.is_dir():
            raise StorageError(
                f"There is no folder {self.path.parent} to hold the database. Create it first."
            )
        lock = Path(f"{self.path}.lock")
        with FileLock(lock):
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum = FULL")
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            yield
        with suppress(OSError):  # the tables exist now, so whoever still waits for it will only read
            lock.unlink()

    @staticmethod
    def classify(error: BaseException) -> type[StorageError]:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return Busy if primary_code == sqlite3.SQLITE_BUSY else StorageError


class PostgreSQL:
    now = literal_column("extract(epoch from clock_timestamp())::float8", Double)
    why_busy = "another worker holds a lock, which the server takes back if that worker stays silent"

    def __init__(self, url: URL, grace: float) -> None:
        self._grace = grace
        defaults = {"connect_timeout": 4, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
        self.optuna_options = {name: value for name, value in defaults.items() if name not in url.query}
        try:
            self.engine: Engine = create_engine(url, connect_args=self.optuna_options, hide_parameters=True)
        except ImportError:
            raise StorageError(
                "PostgreSQL needs the psycopg driver. Install it: pip install 'psycopg[binary]'"
            ) from None
        event.listen(self.engine, "connect", self._configure)

    def _configure(self, connection: Any, _record: Any) -> None:
        connection.execute(f"SET lock_timeout = {round(POSTGRES_WAIT_SECONDS * 1000)}")
        # A worker frozen inside a transaction loses its locks, and its unfinished writes with them.
        connection.execute(f"SET idle_in_transaction_session_timeout = {round(self._grace * 1000)}")
        connection.commit()

    def exists(self) -> bool:
        return True

    def begin(self, connection: Connection, write: bool) -> None:
        if not write:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def lock(self, connection: Connection, name: str) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))

    @contextmanager
    def creating(self) -> Iterator[None]:
        with self.engine.begin() as connection:
            # This connection idles, holding the lock, while others create the tables.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2min'")
            self.lock(connection, "starnet schema")
            yield

    @staticmethod
    def classify(error: BaseException) -> type[StorageError]:
        from psycopg import InterfaceError, OperationalError

        state = getattr(error, "sqlstate", None)
        if state in ("55P03", "40P01"):  # lock timeout, deadlock
            return Busy
        if state is not None:  # connection lost, server shut down, session timed out
            return Unreachable if state.startswith(("08", "57P", "25P03")) else StorageError
        # Failures to connect carry no SQLSTATE.
        refused = "authentication failed" in str(error) or "does not exist" in str(error)
        lost = isinstance(error, OperationalError | InterfaceError)
        return Unreachable if lost and not refused else StorageError

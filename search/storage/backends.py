"""What differs between SQLite and PostgreSQL: connecting, locking, the clock and the errors."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine

from ..errors import Busy, StorageError, Unreachable

# Lock waits are short and repeated, so that a waiting process answers Ctrl-C and can say why it waits.
# PostgreSQL queues its waiters; SQLite's poll, ever more rarely, and would starve in a long wait.
POSTGRES_WAIT_SECONDS, SQLITE_WAIT_SECONDS = 1.0, 0.03


class _Connection(sqlite3.Connection):
    synchronous = "NORMAL"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.execute(f"PRAGMA synchronous = {self.synchronous}")
        self.execute("PRAGMA secure_delete = ON")


class _TemporaryConnection(_Connection):
    synchronous = "OFF"


class SQLite:
    now = "(julianday('now') - 2440587.5) * 86400"
    why_busy = (
        "SQLite has one write lock and another process holds it; if that one is paused, resume or end it"
    )

    def __init__(self, url: URL, temporary: bool) -> None:
        self.path = Path(str(url.database))
        self._temporary = temporary
        factory = _TemporaryConnection if temporary else _Connection
        self.optuna_options = {"timeout": 60, "factory": factory}
        # The driver's implicit transactions are off, so that `begin` decides when the lock is taken.
        options = {"timeout": SQLITE_WAIT_SECONDS, "isolation_level": None, "factory": factory}
        self.engine = create_engine(url, connect_args=options, hide_parameters=True)

    def exists(self) -> bool:
        return self.path.exists()

    def begin(self, connection: Connection, write: bool, lock: str | None) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    def lock(self, connection: Connection, name: str) -> None:
        """A write transaction already holds the only lock there is."""

    def flush(self) -> None:
        """Fold the log into the one file that users copy. If a reader is in the way, the next write does."""
        if not self._temporary:
            with suppress(StorageError), self.engine.connect() as connection:  # the log has it all the same
                connection.exec_driver_sql("PRAGMA wal_checkpoint(FULL)")

    def scrub(self) -> None:
        """Leave nothing of deleted rows in the gaps of the file's pages, or in the log."""
        with self.engine.connect() as connection:
            try:
                connection.exec_driver_sql("VACUUM")
            except Busy:
                raise
            except StorageError:  # it needs room on the disk, and deleting is how a user makes some
                pass
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise Busy

    def never_reuse_ids(self, connection: Connection) -> None:
        """SQLite would give a deleted study's id to the next, and caches such as the dashboard's go by it."""
        for statement in (
            "CREATE TABLE numbered "
            "(study_id INTEGER PRIMARY KEY AUTOINCREMENT, study_name VARCHAR(512) NOT NULL)",
            "INSERT INTO numbered SELECT study_id, study_name FROM studies",
            "DROP TABLE studies",
            "ALTER TABLE numbered RENAME TO studies",
            "CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name)",
        ):
            connection.exec_driver_sql(statement)

    @contextmanager
    def creating(self) -> Iterator[None]:
        if not self.path.parent.is_dir():
            raise StorageError(
                f"There is no folder {self.path.parent} to hold the database. Create it first."
            )
        lock = Path(f"{self.path}.lock")
        with FileLock(lock):
            # It will hold the user's rows. SQLite gives its -wal and -shm files the same mode.
            if not self.path.exists():  # closing a file would drop this process's locks on it
                self.path.touch(0o600)
            elif not self.path.stat().st_size:
                self.path.chmod(0o600)
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum = FULL")
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                # Having read, it keeps the log open while Optuna's connections come and go.
                connection.exec_driver_sql("PRAGMA user_version")
                yield
        with suppress(OSError):  # the tables exist now, so whoever still waits for it will only read
            lock.unlink()

    @staticmethod
    def classify(error: BaseException) -> type[StorageError]:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return Busy if primary_code == sqlite3.SQLITE_BUSY else StorageError


class PostgreSQL:
    """Nothing is set or prepared beyond a transaction, so a pooler may share the connection with others."""

    now = "extract(epoch from clock_timestamp())::float8"
    why_busy = "another worker holds a lock, which the server takes back if that worker stays silent"

    def __init__(self, url: URL, grace: float) -> None:
        self._grace = grace
        defaults = {"connect_timeout": 4, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
        self.optuna_options: dict[str, Any] = {k: v for k, v in defaults.items() if k not in url.query}
        self.optuna_options |= {"client_encoding": "utf8", "prepare_threshold": None}
        try:
            self.engine: Engine = create_engine(url, connect_args=self.optuna_options, hide_parameters=True)
        except ImportError:
            raise StorageError(
                "PostgreSQL needs the psycopg driver. Install it: pip install 'psycopg[binary]'"
            ) from None

    def exists(self) -> bool:
        return True

    def begin(self, connection: Connection, write: bool, lock: str | None) -> None:
        statements = [
            *["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"] * (not write),
            f"SET LOCAL lock_timeout = {round(POSTGRES_WAIT_SECONDS * 1000)}",
            # A worker frozen inside a transaction loses its locks, and its unfinished writes with them.
            f"SET LOCAL idle_in_transaction_session_timeout = {round(self._grace * 1000)}",
            *([] if lock is None else [self._locking(lock)]),
        ]
        connection.exec_driver_sql("; ".join(statements))

    def lock(self, connection: Connection, name: str) -> None:
        connection.exec_driver_sql(self._locking(name))

    def flush(self) -> None:
        """The server looks after its own files."""

    scrub = flush

    def never_reuse_ids(self, connection: Connection) -> None:
        """Its sequences never do."""

    @contextmanager
    def creating(self) -> Iterator[None]:
        with self.engine.begin() as connection:
            self.begin(connection, write=True, lock="starnet schema")
            # This connection idles, holding the lock, while others create the tables.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2min'")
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

    @staticmethod
    def _locking(name: str) -> str:
        return f"SELECT pg_advisory_xact_lock({zlib.crc32(name.encode())})"

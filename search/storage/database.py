"""A connection to the database, with transactions that cover Optuna's tables and ours together."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Self, TypeVar

from optuna.storages import RDBStorage
from sqlalchemy import Connection, NullPool, Row, event, insert, inspect, select, update
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.orm import Session

from ...data.errors import InputError
from ...data.versions import pending
from ..errors import Busy, StorageError, StudyNotFound, Unreachable
from ..quiet import quiet_optuna
from . import tables
from .backends import PostgreSQL, SQLite
from .migrations import FORMAT_VERSION, MIGRATIONS
from .url import display, parse_storage, without_password

GRACE_SECONDS = 30.0
OUTAGE_SECONDS = 600.0
_QUIET_WAIT_SECONDS = 3.0

T = TypeVar("T")
logger = logging.getLogger(__name__)


class _JoinedSession(Session):
    """Optuna's session inside one of our transactions, which is ours to commit or roll back."""

    def rollback(self) -> None:
        self.close()  # Optuna rolls back even when it merely fails to find a study


class Database:
    """A SQLite file or a PostgreSQL database that holds studies. Nothing is created unless `create`.

    It keeps connections open only inside a `with` block. `grace` is how long this process may be silent
    before the others take it for dead. A `temporary` SQLite file is never synced to the disk. With `plain`,
    Optuna's tables are enough, and only they can be read.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        create: bool = False,
        grace: float = GRACE_SECONDS,
        temporary: bool = False,
        plain: bool = False,
    ) -> None:
        if not 1 <= grace <= 86_400:
            raise InputError(f"The grace period must be from 1 to 86,400 seconds, not {grace}.")
        self.url = parse_storage(url)
        self.name = display(self.url)
        self.grace = grace
        self._patience = 2.0  # seconds of outage to sit through
        sqlite = self.url.drivername == "sqlite"
        self.backend = SQLite(self.url, temporary) if sqlite else PostgreSQL(self.url, grace)
        event.listen(self.backend.engine, "handle_error", self._translate)
        self._users: list[None] = []  # one for each `with` block; appending is safe in any thread
        with self:
            self._prepare(create, plain)

    def __enter__(self) -> Self:
        self._users.append(None)
        return self

    def __exit__(self, *_error: object) -> None:
        self._users.pop()
        if not self._users:
            self.close()

    @contextmanager
    def patient(self) -> Iterator[None]:
        """Stay connected, and sit through an outage of the server."""
        before, self._patience = self._patience, OUTAGE_SECONDS
        try:
            with self:
                yield
        finally:
            self._patience = before

    def close(self) -> None:
        self.backend.engine.dispose()

    @property
    def files(self) -> list[str]:
        """What no output may overwrite."""
        return [self.name + end for end in ("", "-wal", "-shm")] if isinstance(self.backend, SQLite) else []

    @cached_property
    def optuna(self) -> RDBStorage:
        """Optuna's storage. Inside `read` and `write`, its calls are part of that transaction."""
        return self._open_optuna(skip_table_creation=True, skip_compatibility_check=True)

    def read(self, action: Callable[[Connection], T]) -> T:
        """Run `action` on one snapshot of the database."""
        return self._persist(lambda: self._transact(action, write=False, lock=None))

    def write(self, action: Callable[[Connection], T], lock: str | None = None, flush: bool = True) -> T:
        """Run `action` all or nothing, and alone among those that name the same `lock`.

        After a lock wait or an outage it is run again from the start. Without `flush`, a copy of a SQLite
        file may lack the change until the next write.
        """
        with self:
            result = self._persist(lambda: self._transact(action, write=True, lock=lock))
            if flush:
                self.backend.flush()
            return result

    def scrub(self) -> None:
        """After a deletion, leave none of it readable in the database's files."""
        with self:
            self._persist(self.backend.scrub)

    def _transact(self, action: Callable[[Connection], T], write: bool, lock: str | None) -> T:
        sessions = self.optuna.scoped_session.registry  # per thread
        with self, self.backend.engine.begin() as connection:
            self.backend.begin(connection, write, lock)
            sessions.set(_JoinedSession(connection, join_transaction_mode="rollback_only"))
            try:
                return action(connection)
            finally:
                sessions.clear()

    def _persist(self, attempt: Callable[[], T]) -> T:
        started, warned = time.monotonic(), False
        while True:
            try:
                return attempt()
            except Busy:
                cause = f"Waiting for {self.name}: {self.backend.why_busy}."
                time.sleep(0.002)
            except Unreachable as error:
                if time.monotonic() - started > self._patience:
                    raise
                cause = f"{error} Trying again for up to {self._patience:.0f} s."
                time.sleep(0.25)
            if not warned and time.monotonic() - started > _QUIET_WAIT_SECONDS:
                logger.warning(cause)
                warned = True

    def _translate(self, context: ExceptionContext) -> None:
        """Replace the driver's error before Optuna can, since it blames every one on "max length"."""
        wrapped, error = context.sqlalchemy_exception, context.original_exception
        if isinstance(wrapped, DBAPIError) and not isinstance(wrapped, IntegrityError):
            cause = without_password(str(error), self.url).partition("\n")[0].rstrip(".")
            raise self.backend.classify(error)(f"Cannot use {self.name}: {' '.join(cause.split())}.")

    def _prepare(self, create: bool, plain: bool) -> None:
        version = self._persist(self._stored_format)
        # Optuna's `copy_study` can bring one of our studies to a database that lacks our tables.
        if version is None and not create and not (ours := self._persist(self._studies_in_optuna)):
            if plain and ours is not None:
                return
            raise StudyNotFound(f"There are no studies in {self.name}. Start one with `starnet search`.")
        if version is None:
            self._persist(self._create_tables)
        elif pending(MIGRATIONS, version, self.name):
            self.write(self._migrate, lock="starnet schema")

    def _migrate(self, connection: Connection) -> None:
        # Read again under the lock: another process may have got here first.
        for migrate in pending(MIGRATIONS, connection.scalar(select(tables.format_version)), self.name):
            migrate(connection)
            self.backend.never_reuse_ids(connection)
        connection.execute(update(tables.format_version).values(version=FORMAT_VERSION))

    def _stored_format(self) -> int | None:
        if not self.backend.exists():
            return None
        with self.backend.engine.connect() as connection:
            if not inspect(connection).has_table(tables.format_version.name):
                return None
            return connection.scalar(select(tables.format_version))

    def _studies_in_optuna(self) -> list[Row] | None:
        """Ours; None where Optuna has no tables."""
        if not self.backend.exists():
            return None
        with self.backend.engine.connect() as connection:
            return (
                tables.marked(connection) if inspect(connection).has_table("study_user_attributes") else None
            )

    def _create_tables(self) -> None:
        with self.backend.creating():
            if self._stored_format() is None:
                self.optuna = self._open_optuna(skip_compatibility_check=self._studies_in_optuna() is None)
                self.write(self._create_our_tables)

    def _create_our_tables(self, connection: Connection) -> None:
        self.backend.never_reuse_ids(connection)
        tables.metadata.create_all(connection)
        connection.execute(insert(tables.format_version).values(version=FORMAT_VERSION))

    def _open_optuna(self, **options: bool) -> RDBStorage:
        # Optuna passes the URL through str.format.
        url = self.url.render_as_string(hide_password=False).replace("{", "{{").replace("}", "}}")
        # No pool: a study may be held for ever, and a server allows only so many connections.
        engine_options = {"connect_args": self.backend.optuna_options, "poolclass": NullPool}
        try:
            with quiet_optuna():
                return RDBStorage(url, engine_options, **options)  # type: ignore[arg-type]
        except DBAPIError as error:
            cause = without_password(str(error.orig), self.url).partition("\n")[0]
            raise StorageError(f"Cannot set up {self.name}: {cause}.") from None

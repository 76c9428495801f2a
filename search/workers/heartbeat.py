"""A worker's sign of life, and how it tells that another has died."""

import threading
import time
import uuid
from contextlib import suppress

from sqlalchemy import Connection

from ..errors import StorageError
from ..storage import leases
from ..storage.database import Database

BEATS_PER_GRACE = 6


class Heartbeat:
    """Keeps this worker's lease fresh. The ids of workers started together begin with their `group`."""

    def __init__(self, database: Database, device: str, group: str = "") -> None:
        self.id = (group + uuid.uuid4().hex)[:32]
        self.studies = ""
        self._renewed = 0.0, ""
        self.stopping = threading.Event()
        self._database, self._device = database, device
        self._last_beat = self._in_touch_since = time.monotonic()
        self.thread = threading.Thread(target=self._keep_beating, name="starnet heartbeat", daemon=True)

    def beat(self) -> None:
        renewed = time.time(), self.studies
        self._database.write(self.renew)
        self._renewed, now = renewed, time.monotonic()
        if now - self._last_beat > self._database.grace / 2:
            self._in_touch_since = now
        self._last_beat = now

    def in_doubt(self) -> bool:
        """Whether the lease may be out of date, as when a paused worker was taken for dead."""
        when, studies = self._renewed  # by the calendar, which also runs while a machine sleeps
        return abs(time.time() - when) > self._database.grace / 2 or studies != self.studies

    def renew(self, connection: Connection) -> None:
        if not self.stopping.is_set():
            leases.renew(connection, self._database, self.id, self._device, self.studies)

    def remove_the_dead(self, connection: Connection) -> set[str]:
        """End the leases of workers known to be dead, and return the ids of the rest."""
        # After an outage or a long lock wait every lease has lapsed: give the others time to renew theirs.
        now, grace = time.monotonic(), self._database.grace
        in_touch = now - self._last_beat < grace / 2 and now - self._in_touch_since > grace / 2
        rows = leases.all_workers(connection, self._database)
        dead = {row.worker for row in rows if leases.process_ended(row) or (row.lapsed and in_touch)} - {
            self.id
        }
        leases.end_leases(connection, dead)
        return {row.worker for row in rows} - dead | {self.id}

    def _keep_beating(self) -> None:
        while not self.stopping.wait(self._database.grace / BEATS_PER_GRACE):
            with suppress(StorageError):  # the worker meets the same error at its next write, and reports it
                self.beat()

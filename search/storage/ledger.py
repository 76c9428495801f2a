"""A study's trials as scheduling sees them. Finished ones never change, so each is read once."""

from sqlalchemy import Connection, select

from ..trial import Entry
from .tables import trials


class Ledger:
    def __init__(self, study: str) -> None:
        self._study = study
        self._finished: dict[int, Entry] = {}
        self._open: list[int] = []
        self._last = -1

    def read(self, connection: Connection) -> list[Entry]:
        """Every trial, in order. Call it before the transaction writes: a rollback would not reach here."""
        query = select(*(column for column in trials.c if column.name != "study")).where(
            trials.c.study == self._study, trials.c.number >= min(self._open, default=self._last + 1)
        )
        fresh = [Entry(*row) for row in connection.execute(query) if row.number not in self._finished]
        still_open = {entry.number: entry for entry in fresh if entry.open}
        self._finished.update((entry.number, entry) for entry in fresh if not entry.open)
        self._open = list(still_open)
        entries = self._finished | still_open
        self._last = max(entries, default=-1)
        return [entries[number] for number in sorted(entries)]

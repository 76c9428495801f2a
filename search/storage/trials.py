"""A study's trials in Optuna's tables, the only place where they are kept.

A trial that a worker has taken bears its `Entry` as the system attribute `starnet`, which goes with it into
any copy of the study. These are the rows that Optuna would write, under the locks that it would take. They
are written in SQL because its interface needs several times as many statements, which many workers queue
for, and can neither lock a trial nor change a finished one.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from optuna.distributions import BaseDistribution, distribution_to_json
from sqlalchemy import Connection, TextClause, text

from ..errors import Busy
from ..trial import Entry, State

ENDED_BY_HAND = "It was ended or taken over by hand, in the dashboard or through Optuna."

_KEY = "starnet"
_FIELDS = [field.name for field in dataclasses.fields(Entry)]
_CONTENT = (
    f"SELECT value_json FROM trial_system_attributes a WHERE a.trial_id = t.trial_id AND key = '{_KEY}'"
)
_READ = text(
    f"SELECT trial_id, number, state, ({_CONTENT}) FROM trials t "
    "WHERE trial_id >= :first AND study_id = :study ORDER BY trial_id"
)
_READ_ONE = text(
    f"SELECT number, state, ({_CONTENT}) FROM trials t WHERE trial_id = :id AND study_id = :study"
)
_CREATE = text(
    "INSERT INTO trials (study_id, state, datetime_start, number) VALUES (:study, 'RUNNING', :now, "
    "(SELECT coalesce(max(number) + 1, 0) FROM trials WHERE trial_id >= :last AND study_id = :study)) "
    "RETURNING trial_id, number"
)
_SET_STATE = text(
    "UPDATE trials SET state = :state, datetime_start = coalesce(:start, datetime_start), "
    "datetime_complete = :end WHERE trial_id = :id"
)


class Trials:
    """The trials of one Optuna study. Those that can no longer change are read once."""

    def __init__(self, study_id: int, origin: str) -> None:
        self.study_id = study_id
        self.ids: dict[int, int] = {}  # Optuna's, by the trials' numbers; with those added by hand
        self._origin = origin
        self._created: dict[int, int] = {}  # and not yet read, since its transaction might not commit
        self._entries: dict[int, Entry] = {}
        self._open: dict[int, list[Any]] = {}

    def read(self, connection: Connection) -> list[Entry]:
        """The search's trials and the queued ones, in order. Those added or asked for by hand are left out.

        Call it before the transaction writes: a rollback would not reach here.
        """
        ids, entries, was_open, now_open = dict(self.ids), dict(self._entries), self._open, {}
        first = ids[min(was_open)] if was_open else ids.get(len(ids) - 1, 0)
        for trial_id, number, *stored in connection.execute(
            _READ, {"study": self.study_id, "first": first}
        ).all():
            if number not in ids or was_open.get(number, stored) != stored:
                ids[number] = trial_id
                if entry := self._entry(number, *stored):
                    entries[number] = entry
                else:
                    entries.pop(number, None)
            if number in entries and entries[number].open:
                now_open[number] = stored
        self.ids, self._entries, self._open = ids, entries, now_open
        return list(entries.values())

    def create(self, connection: Connection) -> tuple[int, int]:
        """A running trial's id and number."""
        if not _lock_row(connection, "studies", "study_id", self.study_id):
            raise Busy  # renamed or deleted through Optuna just now, which the next attempt finds out
        values = {"study": self.study_id, "now": _now(), "last": self.ids.get(len(self.ids) - 1, 0)}
        trial_id, number = connection.execute(_CREATE, values).one()
        self._created = {number: trial_id}
        return trial_id, number

    def lock(self, connection: Connection, entry: Entry) -> int | None:
        """Lock the trial and give its id, provided that it is still as `entry` has it."""
        trial_id = self.ids.get(entry.number) or self._created.get(entry.number, 0)
        _lock_row(connection, "trials", "trial_id", trial_id)
        row = connection.execute(_READ_ONE, {"id": trial_id, "study": self.study_id}).first()
        return trial_id if row and self._entry(*row) == entry else None

    def write(self, connection: Connection, trial_id: int, entry: Entry, before: str | None = None) -> None:
        """`before` is the trial's state in Optuna, if that is to follow the entry's."""
        content = json.dumps({"origin": self._origin, **{name: getattr(entry, name) for name in _FIELDS}})
        _put(connection, "trial_system_attributes", "key, value_json", [(trial_id, _KEY, content)])
        if before in (None, state := str(entry.optuna_state)):
            return
        times = {"start": _now() if state == State.RUNNING else None, "end": None if entry.open else _now()}
        connection.execute(_SET_STATE, {"id": trial_id, "state": state, **times})
        if state in (State.COMPLETE, State.PRUNED):
            _put(
                connection,
                "trial_values",
                "objective, value, value_type",
                [(trial_id, 0, entry.value, "FINITE")],
            )

    def _entry(self, number: int, state: str, content: str | None) -> Entry | None:
        fields = json.loads(content or "{}")
        # `add_trial` copies the attribute too, from another study or another number.
        if fields.pop("origin", None) != self._origin or fields["number"] != number:
            return Entry(number, "{}", state, None, queued=True) if state == State.WAITING else None
        entry = Entry(**fields)
        if entry.optuna_state == state:
            return entry
        return Entry(number, entry.configuration, State.FAIL, None, entry.failures + 1, ENDED_BY_HAND)


def put_attributes(connection: Connection, attributes: Iterable[tuple[int, str, Any]]) -> None:
    """User attributes, each as its trial's id, a name and a value."""
    rows = [(trial_id, name, json.dumps(value)) for trial_id, name, value in attributes]
    _put(connection, "trial_user_attributes", "key, value_json", rows)


def put_params(
    connection: Connection, trial_id: int, params: Mapping[str, Any], axes: Mapping[str, BaseDistribution]
) -> None:
    rows = [
        (trial_id, name, axis.to_internal_repr(params[name]), distribution_to_json(axis))
        for name, axis in axes.items()
    ]
    _put(connection, "trial_params", "param_name, param_value, distribution_json", rows)


def put_stages(connection: Connection, trial_id: int, values: Mapping[int, float]) -> None:
    """Intermediate values, by the number of members."""
    rows = [(trial_id, members, value, "FINITE") for members, value in values.items()]
    _put(connection, "trial_intermediate_values", "step, intermediate_value, intermediate_value_type", rows)


def trial_ids(connection: Connection, study_id: int) -> dict[int, int]:
    """Optuna's ids, by the trials' numbers."""
    query = text("SELECT number, trial_id FROM trials WHERE study_id = :study")
    return {row.number: row.trial_id for row in connection.execute(query, {"study": study_id})}


def read_attributes(connection: Connection, study_id: int) -> dict[int, dict[str, Any]]:
    """User attributes, by the trials' numbers. Optuna's own reader takes a second over 2,000 trials."""
    query = text(
        "SELECT number, key, value_json FROM trials JOIN trial_user_attributes USING (trial_id) "
        "WHERE study_id = :study ORDER BY key"
    )
    attributes: dict[int, dict[str, Any]] = {}
    for number, key, value in connection.execute(query, {"study": study_id}):
        attributes.setdefault(number, {})[key] = json.loads(value)
    return attributes


def _lock_row(connection: Connection, table: str, key: str, value: int) -> bool:
    """Whether the row is there. A write transaction of SQLite has already locked them all."""
    if connection.dialect.name == "sqlite":
        return True
    return bool(
        connection.exec_driver_sql(f"SELECT 1 FROM {table} WHERE {key} = {value:d} FOR UPDATE").first()
    )


def _now() -> str:
    """As Optuna stores it: in UTC, with no zone."""
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")


def _put(connection: Connection, name: str, columns: str, rows: list[Any]) -> None:
    if rows:
        names = ["trial_id", *columns.split(", ")]
        connection.execute(_upsert(name, *names), [dict(zip(names, row, strict=True)) for row in rows])


@cache
def _upsert(name: str, *columns: str) -> TextClause:
    """Each of Optuna's tables of a trial's values is unique in its first two columns."""
    return text(
        f"INSERT INTO {name} ({', '.join(columns)}) VALUES ({', '.join(f':{c}' for c in columns)}) "
        f"ON CONFLICT ({', '.join(columns[:2])}) DO UPDATE SET "
        + ", ".join(f"{c} = excluded.{c}" for c in columns[2:])
    )

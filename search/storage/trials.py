"""A study's trials in Optuna's tables, the only place where they are kept.

A trial that a worker has taken bears its `Entry` as the system attribute `starnet`, which goes with it into
any copy of the study. Optuna numbers trials and changes their state. The rest is SQL: its interface takes
several statements for each value, changes no finished trial, and cannot lock one.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from optuna.distributions import BaseDistribution, distribution_to_json
from sqlalchemy import Connection, Row, TextClause, bindparam, column, select, table, text

from ..trial import Entry, State

ENDED_BY_HAND = "It was ended or taken over by hand, in the dashboard or through Optuna."

_KEY = "starnet"
_FIELDS = [field.name for field in dataclasses.fields(Entry)]
_READ = text(
    "SELECT number, state, value_json FROM trials LEFT JOIN trial_system_attributes AS a "
    f"ON a.trial_id = trials.trial_id AND key = '{_KEY}' WHERE study_id = :study AND number >= :first"
)
_READ_ONE = text(f"SELECT value_json FROM trial_system_attributes WHERE trial_id = :trial AND key = '{_KEY}'")
_LOCK = (
    select(column("trial_id"), column("state"))
    .select_from(table("trials"))
    .where(column("study_id") == bindparam("study"), column("number") == bindparam("number"))
    .with_for_update()
)


class Trials:
    """Reads the trials of one Optuna study. Those that can no longer change are read once."""

    def __init__(self, study_id: int, origin: str) -> None:
        self.study_id = study_id
        self.count = 0  # with those added by hand
        self._origin = origin
        self._entries: dict[int, Entry] = {}
        self._open: dict[int, Row] = {}

    def read(self, connection: Connection) -> list[Entry]:
        """The search's trials and the queued ones, in order. Those added or asked for by hand are left out.

        Call it before the transaction writes: a rollback would not reach here.
        """
        entries, was_open, count = dict(self._entries), self._open, self.count
        rows = connection.execute(
            _READ, {"study": self.study_id, "first": min(was_open, default=count)}
        ).all()
        for row in sorted(rows):
            if row[0] >= count or (row[0] in was_open and was_open[row[0]] != row):
                if (entry := self._entry(*row)) is None:
                    entries.pop(row[0], None)
                else:
                    entries[row[0]] = entry
        still_open = {row[0]: row for row in rows if row[0] in entries and entries[row[0]].open}
        count = max([count, *(row[0] + 1 for row in rows)])
        self._entries, self._open, self.count = entries, still_open, count
        return list(entries.values())

    def lock(self, connection: Connection, entry: Entry) -> int | None:
        """Lock the trial and give its id, provided that it is still as `entry` has it."""
        if (
            row := connection.execute(_LOCK, {"study": self.study_id, "number": entry.number}).first()
        ) is None:
            return None
        stored = self._entry(entry.number, row.state, connection.scalar(_READ_ONE, {"trial": row.trial_id}))
        return row.trial_id if stored == entry else None

    def write(self, connection: Connection, trial_id: int, entry: Entry) -> None:
        fields = {name: getattr(entry, name) for name in _FIELDS}
        content = json.dumps({"origin": self._origin, **fields})
        _put(connection, "trial_system_attributes", "key, value_json", [(trial_id, _KEY, content)])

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

"""A study's trials as plain records."""

from typing import Any

from sqlalchemy import Connection

from .answer import WEIGHT_ATTRIBUTE
from .status import answer_weights
from .storage.record import StudyRecord
from .storage.trials import read_attributes
from .trial import State


def trial_records(study: StudyRecord) -> list[dict[str, Any]]:
    """A flat record for each trial, best first: its state, value, weight, settings and attributes.

    Trials that were added by hand come last.
    """

    def read(connection: Connection) -> Any:
        row, entries = study.read(connection)
        return entries, answer_weights(connection, study, entries), read_attributes(connection, row.study_id)

    entries, weights, attributes = study.database.read(read)

    def record(number: int, state: str, value: float | None, params: dict[str, Any]) -> dict[str, Any]:
        weight = None if weights is None else weights.get(number, 0.0)
        first = {"number": number, "state": state, study.spec.metric: value, WEIGHT_ATTRIBUTE: weight}
        known = first | {name: params.get(name) for name in [*study.spec.space, *params]}
        return known | {
            name: value for name, value in attributes.get(number, {}).items() if name not in known
        }

    entries.sort(key=lambda entry: (entry.state != State.COMPLETE, -entry.merit))
    return [record(entry.number, entry.state, entry.value, entry.params) for entry in entries] + [
        record(trial.number, trial.state.name, trial.value, trial.params) | {"added_by_hand": True}
        for trial in study.added_by_hand()
    ]

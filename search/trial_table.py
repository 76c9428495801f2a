"""A study's trials as plain records."""

import json
import math
from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, text

from .storage.record import StudyRecord
from .strategy.selection import ranked


def trial_records(study: StudyRecord) -> list[dict[str, Any]]:
    """One flat record for each trial, best first: number, state, score, settings and attributes."""
    entries, attributes = study.database.read(lambda c: (study.ledger.read(c), _attributes(c, study)))
    rank = {entry.number: place for place, entry in enumerate(ranked(entries))}
    entries.sort(key=lambda e: (rank.get(e.number, math.inf), math.inf if e.score is None else -e.score))
    return [
        {"number": entry.number, "state": entry.state, study.spec.metric: entry.score}
        | {name: entry.params[name] for name in study.spec.space}
        | dict(sorted(attributes[entry.number].items()))
        for entry in entries
    ]


def _attributes(connection: Connection, study: StudyRecord) -> dict[int, dict[str, Any]]:
    """Straight from Optuna's tables: its own reader takes a second over two thousand trials."""
    query = text(
        "SELECT number, key, value_json FROM trials JOIN trial_user_attributes USING (trial_id) "
        "WHERE study_id = :study"
    )
    attributes: dict[int, dict[str, Any]] = defaultdict(dict)
    for number, key, value in connection.execute(query, {"study": study.optuna_id()}):
        attributes[number][key] = json.loads(value)
    return attributes

"""A study's answer where it is not simply the best trial: a blend of the leaders, stored beside the trials.

The blob `answer` is JSON: `candidates`, the trials that it was made from, and each one's share, `weights`.
`answer model` is its model file, and `answer outcomes` its outcomes for the observed and then the unobserved rows.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from .storage.blobs import delete_blobs, read_blob, write_blob
from .storage.record import StudyRecord
from .strategy.race import next_stage
from .strategy.spec import Spec
from .trial import Entry, State

ANSWER_ATTRIBUTE = "answer"  # of the study: the weights, and the answer's own scores
WEIGHT_ATTRIBUTE = "weight"  # of each trial

_BLOBS = ("answer", "answer model", "answer outcomes")


class Answer(NamedTuple):
    weights: dict[int, float]  # by trial number
    model: bytes
    outcomes: bytes


def candidates(spec: Spec, entries: Sequence[Entry]) -> list[Entry]:
    """The completed trials, and a race's other finalists."""
    return [
        entry
        for entry in entries
        if entry.state == State.COMPLETE
        or (entry.state == State.PRUNED and entry.members and next_stage(spec, entry.members) is None)
    ]


def read_answer(study: StudyRecord, among: Sequence[Entry]) -> Answer | None:
    """The stored answer, if it was made from exactly these candidates."""

    def read(connection: Connection) -> Answer | None:
        basis = json.loads(read_blob(connection, study.id, _BLOBS[0]) or "{}")
        if basis.get("candidates") != [entry.number for entry in among]:
            return None
        model, outcomes = (read_blob(connection, study.id, name) or b"" for name in _BLOBS[1:])
        return Answer({int(number): weight for number, weight in basis["weights"].items()}, model, outcomes)

    return study.database.read(read)


def store_answer(
    study: StudyRecord, among: Sequence[Entry], answer: Answer, scores: dict[str, float]
) -> None:
    basis = json.dumps({"candidates": [entry.number for entry in among], "weights": answer.weights})

    def store(connection: Connection) -> None:
        delete_blobs(connection, study.id, _BLOBS)
        for name, content in zip(_BLOBS, (basis.encode(), answer.model, answer.outcomes), strict=True):
            write_blob(connection, study.id, name, content)
        study_id = study.optuna_id()
        study.database.optuna.set_study_user_attr(
            study_id, ANSWER_ATTRIBUTE, {"weights": answer.weights, **scores}
        )
        _record_weights(connection, study_id, answer.weights)

    study.database.write(store, lock=study.id)


def _record_weights(connection: Connection, study_id: int, weights: dict[int, float]) -> None:
    """In SQL, since Optuna's interface changes no finished trial, and weights are known only at the end."""
    trials = connection.execute(
        text("SELECT trial_id, number FROM trials WHERE study_id = :id"), {"id": study_id}
    )
    rows = [
        {"trial": trial_id, "key": WEIGHT_ATTRIBUTE, "value": json.dumps(weights.get(number, 0.0))}
        for trial_id, number in trials
    ]
    upsert = (
        "INSERT INTO trial_user_attributes (trial_id, key, value_json) VALUES (:trial, :key, :value) "
        "ON CONFLICT (trial_id, key) DO UPDATE SET value_json = excluded.value_json"
    )
    connection.execute(text(upsert), rows)

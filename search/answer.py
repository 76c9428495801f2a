"""A study's answer where it is not simply the best trial: a blend of the leaders, stored beside the trials.

The blob `answer` is JSON: `candidates`, the trials that it was made from, and each one's share, `weights`.
`answer model` is its model file, and `answer outcomes` its outcomes: the observed rows', then the others'.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from .storage.blobs import delete_blobs, read_blob, write_blob
from .storage.record import ANSWER_BLOBS, StudyRecord
from .storage.trials import put_attributes, trial_ids
from .strategy.race import next_stage
from .strategy.spec import Spec
from .trial import Entry, State

ANSWER_ATTRIBUTE = "answer"  # of the study: the weights, and the answer's own scores
WEIGHT_ATTRIBUTE = "weight"  # of each trial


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


def read_weights(
    connection: Connection, study: StudyRecord, among: Sequence[Entry]
) -> dict[int, float] | None:
    """The stored answer's weights, if it was made from exactly these candidates."""
    basis = json.loads(read_blob(connection, study.id, ANSWER_BLOBS[0]) or "{}")
    if basis.get("candidates") != [entry.number for entry in among]:
        return None
    return {int(number): weight for number, weight in basis["weights"].items()}


def read_answer(study: StudyRecord, among: Sequence[Entry]) -> Answer | None:
    """The stored answer, if it was made from exactly these candidates."""

    def read(connection: Connection) -> Answer | None:
        if (weights := read_weights(connection, study, among)) is None:
            return None
        return Answer(weights, *(read_blob(connection, study.id, name) or b"" for name in ANSWER_BLOBS[1:]))

    return study.database.read(read)


def store_answer(
    study: StudyRecord, among: Sequence[Entry], answer: Answer, scores: dict[str, float]
) -> None:
    basis = json.dumps({"candidates": [entry.number for entry in among], "weights": answer.weights})

    def store(connection: Connection) -> None:
        delete_blobs(connection, study.id, ANSWER_BLOBS)
        for name, content in zip(ANSWER_BLOBS, (basis.encode(), answer.model, answer.outcomes), strict=True):
            write_blob(connection, study.id, name, content)
        study_id = study.row(connection).study_id
        study.database.optuna.set_study_user_attr(
            study_id, ANSWER_ATTRIBUTE, {"weights": answer.weights, **scores}
        )
        ids = trial_ids(connection, study_id)
        put_attributes(connection, [(ids[n], WEIGHT_ATTRIBUTE, answer.weights.get(n, 0.0)) for n in ids])

    study.database.write(store, lock=study.id)

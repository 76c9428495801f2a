"""Making a study of its own out of one that Optuna's `copy_study` made, which bears its original's id."""

import json
import uuid
from contextlib import suppress

from sqlalchemy import Connection, Row, insert, select, text

from ...data.errors import InputError
from ..strategy.budget import Budget
from ..strategy.spec import Spec
from . import tables
from .blobs import blob_names, copy_blobs
from .database import Database
from .record import ANSWER_BLOBS, trial_blobs
from .trials import Trials

CATALOG_LOCK = "starnet catalog"


def separate_copies(database: Database) -> None:
    """A copy gets an id of its own, with the original's data and models if they are in this database."""

    def separate(connection: Connection) -> None:
        for copy, original in _copies(connection):
            if original is None:
                _adopt(connection, database, copy)
            else:
                _fork(connection, database, copy, original)

    if database.read(_copies):
        database.write(separate, lock=CATALOG_LOCK)


def _copies(connection: Connection) -> list[tuple[Row, Row | None]]:
    """Each with its original, or with None where that is in another database."""
    known = set(connection.scalars(select(tables.studies.c.study)))
    described = set(
        connection.scalars(text("SELECT study_id FROM study_system_attributes WHERE key = 'starnet'"))
    )
    originals: dict[str, Row] = {}
    copies = []
    for study in tables.marked(connection):
        if study.id in originals or (study.id not in known and study.study_id in described):
            copies.append((study, originals.get(study.id)))
        if study.id in known or study.study_id in described:
            originals.setdefault(study.id, study)
    return copies


def _adopt(connection: Connection, database: Database, copy: Row) -> None:
    row = database.optuna.get_study_system_attrs(copy.study_id)["starnet"]
    budget, about = Budget(), row["about"]
    with suppress(InputError, TypeError):  # of a later release, which is said when the study is used
        budget = Spec(**json.loads(row["spec"])).budget_for(about["rows"], about["features"])
    limits = {"max_trials": budget.trials, "max_work": budget.work}
    connection.execute(
        insert(tables.studies), {"study": copy.id, **limits, **{k: row[k] for k in tables.DESCRIPTION}}
    )


def _fork(connection: Connection, database: Database, copy: Row, original: Row) -> None:
    """The original may have gone on since, so only the models of trials that both have alike are taken."""
    row, new_id = connection.execute(select(tables.studies).filter_by(study=copy.id)).one(), uuid.uuid4().hex
    theirs, ours = (set(Trials(study.study_id, row.origin).read(connection)) for study in (original, copy))
    unwanted = {name for entry in theirs - ours for name in trial_blobs(entry.number)}
    values = {**row._mapping, "study": new_id}
    if theirs != ours:
        unwanted.update(ANSWER_BLOBS)
        values |= {"ended_at": None, "closer": None}
    connection.execute(insert(tables.studies), values)
    copy_blobs(connection, copy.id, new_id, blob_names(connection, copy.id) - unwanted)
    database.optuna.set_study_user_attr(copy.study_id, tables.ID_ATTRIBUTE, new_id)

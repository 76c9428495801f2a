"""Creating, finding and deleting the studies of a database."""

from __future__ import annotations

import hashlib
import json
import logging
import re
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import optuna
from sqlalchemy import Connection, delete, insert, select, update

from ...data.errors import InputError
from ...models.settings import check_members
from ..errors import StudyNotFound
from ..quiet import quiet_optuna
from ..strategy.spec import Spec
from . import tables
from .blobs import write_blob
from .database import Database
from .record import DATASET_BLOB, ID_ATTRIBUTE, RELEASE, StudyRecord

if TYPE_CHECKING:
    from ...data.dataset import Dataset

Storage = Database | str | None

MAX_NAME_LENGTH = 200
_CATALOG_LOCK = "starnet catalog"

logger = logging.getLogger(__name__)


def register_study(database: Database, dataset: Dataset, spec: Spec, name: str | None = None) -> StudyRecord:
    """Create the study, or resume the one that has the same data and spec, with the budget given now.

    A `name` that holds anything else is refused. Without a name, other data or settings get a new study.
    """
    if name is not None and not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InputError(f"A study's name must be 1 to {MAX_NAME_LENGTH} printable characters.")
    check_members(spec.members, len(dataset.y))  # or every trial would fail alike
    fingerprint = dataset.fingerprint()
    names = [name] if name else _default_names(dataset, spec, fingerprint)

    def create_or_resume(connection: Connection) -> StudyRecord:
        for candidate in names:
            if not _name_taken(database, candidate):
                _insert(connection, database, candidate, dataset, spec, fingerprint)
            study = _load(connection, database, candidate)
            if not (differences := _differences(study, spec, fingerprint)) and study:
                study.check_release()
                _set_budget(connection, study, spec)
                return study
        raise InputError(
            f"The study {names[-1]} exists and differs in its {', '.join(differences)}. "
            "Choose another study name, or remove that one with `starnet delete`."
        )

    study = database.write(create_or_resume, lock=_CATALOG_LOCK)
    if study.name != names[0]:
        logger.info(f"{names[0]} has other data or settings, so this study is {study.name}.")
    return study


def find_studies(storage: Storage = None, name: str | None = None) -> list[StudyRecord]:
    """All the studies; or the one called `name`; or else its realisations NAME-1, NAME-2 and so on."""
    database = storage if isinstance(storage, Database) else Database(storage)
    studies = database.read(lambda connection: _load_all(connection, database))
    if not studies:
        raise StudyNotFound(f"There are no studies in {database.name}. Start one with `starnet search`.")
    if name is None:
        return studies
    exact = [study for study in studies if study.name == name]
    group = [study for study in studies if re.fullmatch(rf"{re.escape(name)}-\d+", study.name)]
    if not exact and not group:
        raise StudyNotFound(f"There is no study {name!r} in {database.name}. It holds {_listing(studies)}.")
    return exact or group


def find_study(storage: Storage = None, name: str | None = None) -> StudyRecord:
    """The study called `name`, which can be left out where the database holds only one."""
    studies = find_studies(storage, name)
    if len(studies) > 1:
        raise InputError(f"There are {len(studies)} studies: {_listing(studies)}. Name one with --study.")
    return studies[0]


def unfinished_studies(studies: Sequence[StudyRecord]) -> list[StudyRecord]:
    if not studies:
        return []
    query = select(tables.studies.c.study).where(~tables.studies.c.finished)
    unfinished = studies[0].database.read(lambda connection: set(connection.scalars(query)))
    return [study for study in studies if study.id in unfinished]


def delete_study(study: StudyRecord) -> None:
    """Remove the study with its trials, data and models."""
    database = study.database

    def remove(connection: Connection) -> None:
        database.optuna.delete_study(study.optuna_id())
        _delete_rows(connection, _orphans(connection, database))

    database.write(remove, lock=study.id)


def sweep(database: Database) -> int:
    """Remove what studies deleted through Optuna or the dashboard left behind, and count them."""
    orphans = database.read(lambda connection: _orphans(connection, database))
    if orphans:
        database.write(lambda connection: _delete_rows(connection, orphans))
    return len(orphans)


def _default_names(dataset: Dataset, spec: Spec, fingerprint: str) -> list[str]:
    suffix = "" if dataset.realisation is None else f"-{dataset.realisation}"
    identity = json.dumps([fingerprint, spec.identity()], sort_keys=True)
    # A letter first, so that the tag is never read as a realisation.
    tag = "v" + hashlib.sha256(identity.encode()).hexdigest()[:6]
    stem = f"{dataset.source}-{spec.name}"[:MAX_NAME_LENGTH]
    return [f"{stem}{suffix}", f"{stem}-{tag}{suffix}"]


def _name_taken(database: Database, name: str) -> bool:
    try:
        database.optuna.get_study_id_from_name(name)
    except KeyError:
        return False
    return True


def _differences(study: StudyRecord | None, spec: Spec, fingerprint: str) -> list[str]:
    if study is None:
        return ["origin (it was not made by starnet in this database)"]
    return ["data"] * (study.fingerprint != fingerprint) + spec.differences(study.spec)


def _insert(
    connection: Connection, database: Database, name: str, dataset: Dataset, spec: Spec, fingerprint: str
) -> None:
    study_id = uuid.uuid4().hex
    with quiet_optuna():
        study = optuna.create_study(storage=database.optuna, study_name=name, direction="maximize")
        study.set_metric_names([spec.metric])
    about = _about(dataset)
    for key in ("source", "realisation", "simulated"):  # for those who hold only the Optuna study
        study.set_user_attr(key, about[key])
    study.set_user_attr(ID_ATTRIBUTE, study_id)
    row = {"release": RELEASE, "fingerprint": fingerprint, "about": about, "spec": spec.to_json()}
    connection.execute(insert(tables.studies), {"study": study_id, **row})
    write_blob(connection, study_id, DATASET_BLOB, dataset.to_bytes())


def _about(dataset: Dataset) -> dict[str, Any]:
    return {
        "source": dataset.source,
        "realisation": dataset.realisation,
        "simulated": dataset.simulated,
        "rows": dataset.x.shape[0],
        "features": dataset.x.shape[1],
        "treated": int(dataset.treated.sum()),
        "binary": bool(dataset.schema.binary),
        "has_test": dataset.test is not None,
    }


def _set_budget(connection: Connection, study: StudyRecord, spec: Spec) -> None:
    budget, row = spec.budget_for(study.about["rows"], study.about["features"]), study.row(connection)
    if (row.max_trials, row.max_work) != (budget.trials, budget.work):
        study.database.backend.lock(connection, study.id)  # or a worker might finish it on the old one
        values = {"max_trials": budget.trials, "max_work": budget.work, "finished": False}
        connection.execute(update(tables.studies).where(tables.studies.c.study == study.id), values)


def _load(connection: Connection, database: Database, name: str) -> StudyRecord | None:
    attributes = database.optuna.get_study_user_attrs(database.optuna.get_study_id_from_name(name))
    query = select(tables.studies).where(tables.studies.c.study == attributes.get(ID_ATTRIBUTE))
    row = connection.execute(query).first()
    return None if row is None else StudyRecord(database, name, row)


def _load_all(connection: Connection, database: Database) -> list[StudyRecord]:
    rows = {row.study: row for row in connection.execute(select(tables.studies))}
    ids = {
        study.study_name: study.user_attrs.get(ID_ATTRIBUTE) for study in database.optuna.get_all_studies()
    }
    names = sorted((name for name in ids if ids[name] in rows), key=_numeric_order)
    return [StudyRecord(database, name, rows[ids[name]]) for name in names]


def _numeric_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def _orphans(connection: Connection, database: Database) -> set[str]:
    stored = set(connection.scalars(select(tables.studies.c.study)))
    stored |= set(connection.scalars(select(tables.chunks.c.study).distinct()))
    return stored - {study.user_attrs.get(ID_ATTRIBUTE) for study in database.optuna.get_all_studies()}


def _delete_rows(connection: Connection, study_ids: set[str]) -> None:
    for table in (tables.trials, tables.chunks, tables.studies):
        connection.execute(delete(table).where(table.c.study.in_(study_ids)))


def _listing(studies: list[StudyRecord]) -> str:
    names = ", ".join(study.name for study in studies[:8])
    return names if len(studies) <= 8 else f"{names} and {len(studies) - 8} more"

"""Creating, finding and deleting the studies of a database."""

from __future__ import annotations

import hashlib
import json
import logging
import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import optuna
from sqlalchemy import Connection, delete, insert, select, text

from ...data.errors import InputError
from ...models.settings import check_members
from ..errors import StudyNotFound
from ..quiet import quiet_optuna
from ..strategy.budget import Budget
from ..strategy.samplers import check_sampler
from ..strategy.spec import Spec
from . import tables
from .blobs import blob_names, delete_blobs, read_blob, write_blob
from .copies import CATALOG_LOCK, separate_copies
from .database import Database
from .leases import live_workers
from .record import DATASET_BLOB, NUISANCES_BLOB, RELEASE, StudyRecord

if TYPE_CHECKING:
    from ...data.dataset import Dataset

Storage = Database | str | None

MAX_NAME_LENGTH = 200

logger = logging.getLogger(__name__)


def register_study(database: Database, dataset: Dataset, spec: Spec, name: str | None = None) -> StudyRecord:
    """Create the study, or resume the one that has the same data and spec, with the budget given now.

    A `name` that holds anything else is refused. Without a name, other data or settings get a new study.
    """
    if name is not None:
        _check_name(name)
    check_members(spec.members, len(dataset.y))  # or every trial would fail alike
    check_sampler(spec)
    fingerprint = dataset.fingerprint()
    names = [name] if name else _default_names(dataset, spec, fingerprint)

    def create_or_resume(connection: Connection) -> tuple[StudyRecord, str | None]:
        for candidate in names if name else _with_earlier_tags(connection, names):
            if not _name_taken(database, candidate):
                _insert(connection, database, candidate, dataset, spec, fingerprint)
            study = next((s for s in _load_all(connection, database) if s.name == candidate), None)
            if not (differences := _differences(connection, study, spec, dataset, fingerprint)) and study:
                study.check_release()
                database.backend.lock(connection, study.id)  # or a worker might finish it on the old budget
                _store_data(connection, study, dataset, fingerprint)
                return study, _set_budget(connection, study, spec)
        raise InputError(
            f"The study {names[-1]} exists and differs in its {', '.join(differences)}. "
            "Choose another study name, or remove that one with `starnet delete`."
        )

    with database:
        separate_copies(database)
        study, notice = database.write(create_or_resume, lock=CATALOG_LOCK)
    study.fingerprint = fingerprint
    if study.name != names[0]:
        logger.info(f"{names[0]} has other data or settings, so this study is {study.name}.")
    if notice:
        logger.warning(notice)
    return study


def find_studies(storage: Storage = None, name: str | None = None) -> list[StudyRecord]:
    """All the studies; or the one called `name`; or else its realisations NAME-1, NAME-2 and so on."""
    with storage if isinstance(storage, Database) else Database(storage) as database:
        separate_copies(database)
        studies = database.read(lambda connection: _load_all(connection, database))
    by_name = {study.name: study for study in studies}
    return [by_name[found] for found in matching(by_name, name, database)]


def find_any_studies(storage: str | None, names: Sequence[str] | None) -> list[StudyRecord | optuna.Study]:
    """As `find_studies` for each name, with users' own Optuna studies too."""
    with Database(storage, plain=True) as database:
        known = database.read(lambda _: optuna.get_all_study_names(database.optuna))
        ours = {}
        if database.read(tables.marked):
            with suppress(StudyNotFound):
                ours = {study.name: study for study in find_studies(database)}
        wanted = dict.fromkeys(
            found for name in names or [""] for found in matching(known, name or None, database)
        )
        return [
            ours.get(name) or optuna.load_study(study_name=name, storage=database.optuna) for name in wanted
        ]


def matching(known: Iterable[str], name: str | None, database: Database) -> list[str]:
    """The names that `name` stands for, in order."""
    names = sorted(known, key=_numeric_order)
    if not names:
        raise StudyNotFound(f"There are no studies in {database.name}. Start one with `starnet search`.")
    if name is None or name in names:
        return names if name is None else [name]
    if group := [other for other in names if re.fullmatch(rf"{re.escape(name)}-\d+", other)]:
        return group
    raise StudyNotFound(f"There is no study {name!r} in {database.name}. It holds {_listing(names)}.")


def find_study(storage: Storage = None, name: str | None = None) -> StudyRecord:
    """The study called `name`, which can be left out where the database holds only one."""
    studies = find_studies(storage, name)
    if len(studies) > 1:
        names = _listing([study.name for study in studies])
        raise InputError(f"There are {len(studies)} studies: {names}. Name one with --study.")
    return studies[0]


def unfinished_studies(studies: Sequence[StudyRecord]) -> list[StudyRecord]:
    def unfinished(connection: Connection, study: StudyRecord) -> bool:
        with suppress(StudyNotFound):
            return not study.row(connection).finished
        return False

    return studies[0].database.read(lambda c: [s for s in studies if unfinished(c, s)]) if studies else []


def delete_study(study: StudyRecord) -> None:
    """Remove the study with its trials, data and models."""
    delete_by_optuna_id(study.database, [study.optuna_id()])


def delete_by_optuna_id(database: Database, study_ids: Sequence[int]) -> None:
    def remove(connection: Connection, study_id: int) -> None:
        # Workers write under these locks, so none adds a row to the study while it goes.
        for study in tables.marked(connection):
            if study.study_id == study_id:
                database.backend.lock(connection, study.id)
        connection.execute(text("UPDATE trials SET number = number WHERE study_id = :id"), {"id": study_id})
        with suppress(KeyError):  # someone else was quicker
            database.optuna.delete_study(study_id)
        _delete_orphans(connection)

    with database:
        separate_copies(database)
        for study_id in study_ids:
            database.write(partial(remove, study_id=study_id), lock=CATALOG_LOCK)
        database.scrub()


def rename_by_optuna_id(database: Database, study_id: int, name: Any) -> None:
    """In place, which Optuna's interface cannot do, so that the study's workers carry on."""
    _check_name(name)

    def rename(connection: Connection) -> None:
        if _name_taken(database, name):
            raise InputError("Study name already exists.")
        statement = text("UPDATE studies SET study_name = :name WHERE study_id = :id")
        if connection.execute(statement, {"name": name, "id": study_id}).rowcount == 0:
            raise StudyNotFound("The study was deleted.")

    database.write(rename, lock=CATALOG_LOCK)


def sweep(database: Database) -> int:
    """Remove what studies deleted through Optuna left behind, and count them."""
    if not database.read(_orphans):
        return 0
    removed = database.write(_delete_orphans, lock=CATALOG_LOCK)
    database.scrub()
    return removed


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InputError(f"A study's name must be 1 to {MAX_NAME_LENGTH} printable characters.")


def _default_names(dataset: Dataset, spec: Spec, fingerprint: str) -> list[str]:
    suffix = "" if dataset.realisation is None else f"-{dataset.realisation}"
    identity = json.dumps([fingerprint, spec.identity()], sort_keys=True)
    # A letter first, so that the tag is never read as a realisation.
    tag = "v" + hashlib.sha256(identity.encode()).hexdigest()[:6]
    stem = f"{dataset.source}-{spec.name}"[:MAX_NAME_LENGTH]
    return [f"{stem}{suffix}", f"{stem}-{tag}{suffix}"]


def _with_earlier_tags(connection: Connection, names: list[str]) -> list[str]:
    """An earlier release may have given the same search another tag."""
    before, _, after = re.split(r"(-v[0-9a-f]{6})(?=(?:-\d+)?$)", names[1])
    tagged = re.compile(f"{re.escape(before)}-v[0-9a-f]{{6}}{after}")
    earlier = [study.study_name for study in tables.marked(connection) if tagged.fullmatch(study.study_name)]
    return [names[0], *earlier, names[1]]


def _name_taken(database: Database, name: str) -> bool:
    try:
        database.optuna.get_study_id_from_name(name)
    except KeyError:
        return False
    return True


def _differences(
    connection: Connection, study: StudyRecord | None, spec: Spec, dataset: Dataset, fingerprint: str
) -> list[str]:
    if study is None:
        return ["origin (it was not made by starnet in this database)"]
    same_data = study.fingerprint == fingerprint
    if not same_data and dataset.unobserved and (stored := read_blob(connection, study.id, DATASET_BLOB)):
        same_data = dataset.completes(type(dataset).from_bytes(stored))
    return ["data"] * (not same_data) + spec.differences(study.spec)


def _insert(
    connection: Connection, database: Database, name: str, dataset: Dataset, spec: Spec, fingerprint: str
) -> None:
    study_id = uuid.uuid4().hex
    with quiet_optuna():
        direction: Any = "maximize" if spec.objective == "oob_r2" else "minimize"
        study = optuna.create_study(storage=database.optuna, study_name=name, direction=direction)
        study.set_metric_names([spec.metric])
    about = _about(dataset)
    for key in ("source", "realisation", "simulated"):  # for those who hold only the Optuna study
        study.set_user_attr(key, about[key])
    study.set_user_attr(tables.ID_ATTRIBUTE, study_id)
    row: dict[str, Any] = {
        "release": RELEASE,
        "fingerprint": fingerprint,
        "about": about,
        "spec": spec.to_json(),
    }
    budget = spec.budget_for(about["rows"], about["features"])
    row |= {"max_trials": budget.trials, "max_work": budget.work}
    connection.execute(insert(tables.studies), {"study": study_id, "origin": study_id, **row})


def _store_data(connection: Connection, study: StudyRecord, dataset: Dataset, fingerprint: str) -> None:
    """A copy from another database lacks them, and a study of format 1 lacks the rows with no outcome."""
    if study.fingerprint != fingerprint:
        delete_blobs(connection, study.id, [DATASET_BLOB, NUISANCES_BLOB])
        study.update(connection, fingerprint=fingerprint)
    if DATASET_BLOB not in blob_names(connection, study.id):
        write_blob(connection, study.id, DATASET_BLOB, dataset.to_bytes())
    tables.describe_for_copies(connection, study.id, study.trials.study_id)


def _about(dataset: Dataset) -> dict[str, Any]:
    return {
        "source": dataset.source,
        "realisation": dataset.realisation,
        "simulated": dataset.simulated,
        "rows": dataset.x.shape[0],
        "features": dataset.x.shape[1],
        "treated": int(dataset.treated.sum()),
        "arms": list(zip(dataset.schema.arms, np.bincount(dataset.arm).tolist(), strict=True)),
        "binary": bool(dataset.schema.binary),
        "has_test": dataset.test is not None,
    }


def _set_budget(connection: Connection, study: StudyRecord, spec: Spec) -> str | None:
    """Returns what the user should know, if the new budget is not simply larger."""
    row = study.row(connection)
    old, new = (
        Budget(row.max_trials, row.max_work),
        spec.budget_for(study.about["rows"], study.about["features"]),
    )
    if old == new:
        return None
    at_work = any(study.id in worker.studies for worker in live_workers(connection, study.database))
    if at_work and not row.finished and not new.covers(old):
        return f"{study.name} is running with a budget of {old}, which stays. Stop its workers to set {new}."
    study.update(connection, max_trials=new.trials, max_work=new.work, ended_at=None, closer=None)
    cut = not row.finished and not new.covers(old)
    return f"The budget of {study.name} changes from {old} to {new}." if cut else None


def _load_all(connection: Connection, database: Database) -> list[StudyRecord]:
    rows = {row.study: row for row in connection.execute(select(tables.studies))}
    return [
        StudyRecord(database, study.study_name, rows.pop(study.id), study.study_id)
        for study in tables.marked(connection)
        if study.id in rows
    ]


def _numeric_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def _orphans(connection: Connection) -> set[str]:
    stored = set(connection.scalars(select(tables.studies.c.study)))
    stored |= set(connection.scalars(select(tables.chunks.c.study).distinct()))
    return stored - {study.id for study in tables.marked(connection)}


def _delete_orphans(connection: Connection) -> int:
    orphans = _orphans(connection)
    for table in (tables.chunks, tables.studies):
        connection.execute(delete(table).where(table.c.study.in_(orphans)))
    return len(orphans)


def _listing(names: list[str]) -> str:
    shown = ", ".join(names[:8])
    return shown if len(names) <= 8 else f"{shown} and {len(names) - 8} more"

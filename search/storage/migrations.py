"""Bringing a database of an older format up to date. All the steps are one transaction."""

import json

from sqlalchemy import Connection, text, update

from ..strategy.spec import Spec
from ..trial import Entry
from . import tables
from .blobs import array_from_bytes, delete_blobs, read_blob, write_blob
from .trials import Trials, put_params, trial_ids


def _from_format_1(connection: Connection) -> None:
    """Optuna's trials take over the ledger, fingerprints list their parts, and nuisances are named arrays."""
    from ...data.dataset import Dataset, two_arm_chances
    from ...models.nuisance.nuisances import Nuisances
    from ...models.nuisance.propensity import Propensity

    for column in ("origin VARCHAR(32)", "ended_at INTEGER", "closer VARCHAR(32)"):
        connection.exec_driver_sql(f"ALTER TABLE starnet_studies ADD COLUMN {column}")
    connection.exec_driver_sql("ALTER TABLE starnet_workers ADD COLUMN studies TEXT NOT NULL DEFAULT ''")
    for row in connection.execute(
        text("SELECT study, spec, max_trials, finished FROM starnet_studies")
    ).all():
        study, spec = row.study, json.loads(row.spec)
        dataset = Dataset.from_bytes(read_blob(connection, study, "dataset") or b"")
        spec.pop("temper", None)
        if spec.pop("break_ties", False):
            _keep_tie_winner(connection, study)
        count = _move_trials(connection, study, Spec(**spec))
        values = {"fingerprint": dataset.fingerprint(), "spec": json.dumps(spec), "origin": study}
        values["ended_at"] = count if row.finished else None
        if isinstance(row.max_trials, bytes):  # a NumPy integer, which SQLite stored as its bytes
            values["max_trials"] = int.from_bytes(row.max_trials, "little")
        connection.execute(update(tables.studies).filter_by(study=study).values(values))
        if content := read_blob(connection, study, "nuisances"):
            columns = array_from_bytes(content)  # control outcome, treated outcome, propensity
            model = "cross-fitted" if dataset.propensity is None else "known"
            nuisances = Nuisances(columns[:, :2], Propensity(two_arm_chances(columns[:, 2]), model))
            delete_blobs(connection, study, ["nuisances"])
            write_blob(connection, study, "nuisances", nuisances.to_bytes())
    for marked in tables.marked(connection):
        tables.describe_for_copies(connection, marked.id, marked.study_id)
    connection.exec_driver_sql("ALTER TABLE starnet_studies DROP COLUMN finished")
    connection.exec_driver_sql("DROP TABLE starnet_trials")


def _move_trials(connection: Connection, study: str, spec: Spec) -> int:
    """From the ledger into the study and any copy of it, with ordered axes. Returns the number of trials."""
    columns = "number, configuration, state, worker, mishaps, reason, score, work, seconds"
    query = text(f"SELECT {columns} FROM starnet_trials WHERE study = :study")
    entries = [Entry(*row) for row in connection.execute(query, {"study": study})]
    for marked in tables.marked(connection):
        ids = trial_ids(connection, marked.study_id) if marked.id == study else {}
        for entry in entries:
            if entry.number in ids:
                put_params(connection, ids[entry.number], entry.params, spec.axes.recorded(entry.params))
                Trials(marked.study_id, study).write(connection, ids[entry.number], entry)
    return max((entry.number + 1 for entry in entries), default=0)


def _keep_tie_winner(connection: Connection, study: str) -> None:
    """Format 1 answered from the trial with the best effect loss among near-ties. That stays the answer."""
    query = (
        "SELECT number, score, effect_loss FROM starnet_trials WHERE study = :study AND state = 'COMPLETE'"
    )
    if not (completed := connection.execute(text(query), {"study": study}).all()):
        return
    least = min(1 - trial.score for trial in completed)
    tied = (trial for trial in completed if 1 - trial.score <= 1.02 * least)
    number = min(tied, key=lambda trial: trial.effect_loss * (1 - trial.score) ** (1 / 32)).number
    model, outcomes = (read_blob(connection, study, f"{part} {number}") for part in ("model", "outcomes"))
    if model and outcomes:
        basis = {"candidates": sorted(trial.number for trial in completed), "weights": {number: 1.0}}
        parts = {"answer": json.dumps(basis).encode(), "answer model": model, "answer outcomes": outcomes}
        for name, content in parts.items():
            write_blob(connection, study, name, content)


MIGRATIONS = (_from_format_1,)
FORMAT_VERSION = len(MIGRATIONS) + 1

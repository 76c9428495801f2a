"""Bringing a database of an older format up to date. All the steps are one transaction."""

import json

from sqlalchemy import Connection, select, text, update

from . import tables
from .blobs import array_from_bytes, delete_blobs, read_blob, write_blob


def _from_format_1(connection: Connection) -> None:
    """Fingerprints list their parts, nuisances are named arrays, and trials can pause but no longer tie."""
    from ...data.dataset import Dataset, two_arm_chances
    from ...models.nuisance.nuisances import Nuisances
    from ...models.nuisance.propensity import Propensity

    connection.exec_driver_sql("ALTER TABLE starnet_trials RENAME COLUMN mishaps TO failures")
    for study in connection.scalars(select(tables.studies.c.study)).all():
        dataset = Dataset.from_bytes(read_blob(connection, study, "dataset") or b"")
        this_study = update(tables.studies).where(tables.studies.c.study == study)
        spec = json.loads(connection.scalar(select(tables.studies.c.spec).filter_by(study=study)) or "")
        spec.pop("temper", None)
        if spec.pop("break_ties", False):
            _keep_tie_winner(connection, study)
        connection.execute(this_study.values(fingerprint=dataset.fingerprint(), spec=json.dumps(spec)))
        if content := read_blob(connection, study, "nuisances"):
            columns = array_from_bytes(content)  # control outcome, treated outcome, propensity
            model = "cross-fitted" if dataset.propensity is None else "known"
            nuisances = Nuisances(columns[:, :2], Propensity(two_arm_chances(columns[:, 2]), model))
            delete_blobs(connection, study, ["nuisances"])
            write_blob(connection, study, "nuisances", nuisances.to_bytes())
    connection.exec_driver_sql("ALTER TABLE starnet_trials DROP COLUMN effect_loss")
    connection.exec_driver_sql("ALTER TABLE starnet_trials ADD COLUMN members INTEGER NOT NULL DEFAULT 0")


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

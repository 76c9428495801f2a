"""Bringing a database of an older format up to date. All the steps are one transaction."""

from sqlalchemy import Connection, select, update

from . import tables
from .blobs import array_from_bytes, delete_blobs, read_blob, write_blob


def _from_format_1(connection: Connection) -> None:
    """Fingerprints list their parts, nuisances are named arrays, and a trial's mishaps are its failures."""
    from ...data.dataset import Dataset, two_arm_chances
    from ...models.nuisance.nuisances import Nuisances
    from ...models.nuisance.propensity import Propensity

    connection.exec_driver_sql("ALTER TABLE starnet_trials RENAME COLUMN mishaps TO failures")
    for study in connection.scalars(select(tables.studies.c.study)).all():
        dataset = Dataset.from_bytes(read_blob(connection, study, "dataset") or b"")
        this_study = update(tables.studies).where(tables.studies.c.study == study)
        connection.execute(this_study.values(fingerprint=dataset.fingerprint()))
        if content := read_blob(connection, study, "nuisances"):
            columns = array_from_bytes(content)  # control outcome, treated outcome, propensity
            model = "cross-fitted" if dataset.propensity is None else "known"
            nuisances = Nuisances(columns[:, :2], Propensity(two_arm_chances(columns[:, 2]), model))
            delete_blobs(connection, study, ["nuisances"])
            write_blob(connection, study, "nuisances", nuisances.to_bytes())


MIGRATIONS = (_from_format_1,)
FORMAT_VERSION = len(MIGRATIONS) + 1

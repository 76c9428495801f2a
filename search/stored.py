"""Studies in a database, which answer all that a fitted search does."""

from typing import Any

from ..data.dataset import Dataset
from .answer import candidates
from .results import Results, Snapshot
from .storage.catalog import Storage, find_studies, find_study, register_study
from .storage.database import Database
from .storage.record import StudyRecord
from .strategy.spec import Spec


class StoredStudy(StudyRecord, Results):
    """A study with its results, which follow the trials that workers go on to finish."""

    def __init__(self, record: StudyRecord) -> None:
        super().__init__(record.database, record.name, record._row, record.trials.study_id)
        self._snapshot: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        if self._snapshot is None or self._snapshot.candidates != candidates(self.spec, self.entries()):
            self._snapshot = Snapshot(self)
        return self._snapshot

    def model(self, number: int | None = None) -> Any:
        """The study's answer, or a trial's fitted estimator: as stored, or else retrained from its seed."""
        return Snapshot(self, number).estimator


def create_study(database: Database, dataset: Dataset, spec: Spec, name: str | None = None) -> StoredStudy:
    """Create the study, or resume the one that has the same data and spec, with the budget given now."""
    return StoredStudy(register_study(database, dataset, spec, name))


def open_studies(storage: Storage = None, name: str | None = None) -> list[StoredStudy]:
    """All the studies; or the one called `name`; or else its realisations NAME-1, NAME-2 and so on."""
    return [StoredStudy(record) for record in find_studies(storage, name)]


def open_study(storage: Storage = None, name: str | None = None) -> StoredStudy:
    """The study called `name`, which can be left out where the database holds only one."""
    return StoredStudy(find_study(storage, name))

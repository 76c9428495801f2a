"""Reading one study from the database."""

from __future__ import annotations

import json
import re
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import optuna
from sqlalchemy import Connection, Row, select

from ...data.errors import InputError, StarnetError
from ..errors import StorageError, StudyNotFound
from ..strategy.pruning import MarginPruner
from ..strategy.selection import ranked
from ..strategy.spec import Spec
from ..trial import Entry
from . import tables
from .blobs import read_blob
from .database import Database
from .ledger import Ledger

if TYPE_CHECKING:
    from ...data.dataset import Dataset

RELEASE = version("starnet-search")
ID_ATTRIBUTE = "starnet_id"
DATASET_BLOB = "dataset"
NUISANCES_BLOB = "nuisances"


def model_blob(number: int) -> str:
    return f"model {number}"


def outcomes_blob(number: int) -> str:
    return f"outcomes {number}"


def partial_blobs(number: int) -> tuple[str, str]:
    """The model and the outcomes of a paused trial's first members."""
    return f"partial model {number}", f"partial outcomes {number}"


class StudyRecord:
    """A study's rows in the database: its settings, its trials, its data and its best models."""

    def __init__(self, database: Database, name: str, row: Row) -> None:
        self.database = database
        self.name = name
        self.id: str = row.study
        self.release: str = row.release
        self.fingerprint: str = row.fingerprint
        self.about: dict[str, Any] = row.about
        self.ledger = Ledger(self.id)
        self._row = row

    @cached_property
    def spec(self) -> Spec:
        try:
            return Spec(**json.loads(self._row.spec))
        except (InputError, TypeError) as error:
            raise StarnetError(f"{self._other_release} It cannot read the settings: {error}") from None

    @cached_property
    def study(self) -> optuna.Study:
        """The plain Optuna study."""
        pruner = MarginPruner(self.spec.pruning, self.about["rows"])
        return optuna.load_study(study_name=self.name, storage=self.database.optuna, pruner=pruner)

    @property
    def file_stem(self) -> str:
        """The name, made safe as the start of a file's name."""
        return re.sub(r"[^\w-]+", "-", self.name).strip("-") or "study"

    def check_release(self) -> None:
        """Trials of one study must be trained alike, and a later minor release may train otherwise."""
        theirs, ours = ([int(part) for part in release.split(".")[:2]] for release in (self.release, RELEASE))
        if theirs > ours:
            raise StarnetError(f"{self._other_release} Their trials may differ, so install {self.release}.")

    def entries(self) -> list[Entry]:
        return self.database.read(self.ledger.read)

    def best(self) -> Entry:
        entries = self.entries()
        if completed := ranked(entries):
            return completed[0]
        reasons = [entry.reason for entry in entries if entry.reason and not entry.open]
        advice = f"The last one failed: {reasons[-1]}" if reasons else "Run `starnet worker` to train some."
        raise StarnetError(f"No trial of {self.name} has completed. {advice}")

    def best_trial(self) -> optuna.trial.FrozenTrial:
        number, storage = self.best().number, self.database.optuna
        return self.database.read(lambda _: storage.get_trial(self.trial_id(number)))

    def dataset(self) -> Dataset:
        """The encoded rows, read from the database at each call."""
        from ...data.dataset import Dataset

        content = self.blob(DATASET_BLOB)
        if content is None:
            raise StudyNotFound(f"The data of {self.name} are no longer in {self.database.name}.")
        return Dataset.from_bytes(content)

    def blob(self, name: str) -> bytes | None:
        return self.database.read(lambda connection: read_blob(connection, self.id, name))

    def row(self, connection: Connection) -> Row:
        """The parts of the study's record that change: its budget and whether it has finished."""
        columns = tables.studies.c
        query = select(columns.max_trials, columns.max_work, columns.finished).where(columns.study == self.id)
        if (row := connection.execute(query).first()) is None:
            raise StudyNotFound(f"The study {self.name} was deleted.")
        return row

    def optuna_id(self) -> int:
        """Optuna's id for the study, following it if it was renamed in the dashboard."""
        storage = self.database.optuna
        try:
            study_id = storage.get_study_id_from_name(self.name)
            if storage.get_study_user_attrs(study_id).get(ID_ATTRIBUTE) == self.id:
                return study_id
        except KeyError:
            pass
        for study in storage.get_all_studies():
            if study.user_attrs.get(ID_ATTRIBUTE) == self.id:
                self.name = study.study_name
                vars(self).pop("study", None)
                return storage.get_study_id_from_name(self.name)
        raise StudyNotFound(f"The study {self.name} was deleted.")

    def trial_id(self, number: int) -> int:
        try:
            return self.database.optuna.get_trial_id_from_study_id_trial_number(self.optuna_id(), number)
        except KeyError:
            raise StorageError(f"Trial {number} of {self.name} is missing from Optuna's tables.") from None

    @property
    def _other_release(self) -> str:
        return f"The study {self.name} was made by starnet-search {self.release}, and this is {RELEASE}."

    def entry(self, number: int | None) -> Entry:
        if number is None:
            return self.best()
        for entry in self.entries():
            if entry.number == number:
                return entry
        raise InputError(f"{self.name} has no trial {number}. `starnet trials` lists those that it has.")

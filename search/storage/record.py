"""Reading one study from the database."""

from __future__ import annotations

import json
import re
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import optuna
from sqlalchemy import Connection, Row, text

from ...data.errors import InputError, StarnetError
from ..errors import StudyNotFound
from ..strategy.selection import ranked
from ..strategy.spec import Spec
from ..trial import Entry
from . import tables
from .blobs import read_blob
from .database import Database
from .trials import Trials

if TYPE_CHECKING:
    from ...data.dataset import Dataset

RELEASE = version("starnet-search")
DATASET_BLOB = "dataset"
NUISANCES_BLOB = "nuisances"
ANSWER_BLOBS = ("answer", "answer model", "answer outcomes")

# Finished: its answer is stored, it has the trials that it ended with, and none was queued since.
_STANDING = text(f"""
    SELECT study_id, study_name, max_trials, max_work, ended_at, closer,
        CASE WHEN ended_at IS NULL OR closer IS NOT NULL THEN false ELSE
        EXISTS (SELECT 1 FROM trials t WHERE t.study_id = s.study_id AND number = ended_at - 1)
        AND NOT EXISTS (
            SELECT 1 FROM trials t WHERE t.study_id = s.study_id AND number >= ended_at AND state = 'WAITING'
        ) END AS finished
    FROM starnet_studies, studies s JOIN study_user_attributes USING (study_id)
    WHERE study = :id AND key = '{tables.ID_ATTRIBUTE}' AND value_json = :quoted ORDER BY study_id LIMIT 1
""")


def model_blob(number: int) -> str:
    return f"model {number}"


def outcomes_blob(number: int) -> str:
    return f"outcomes {number}"


def partial_blobs(number: int) -> tuple[str, str]:
    """The model and the outcomes of a paused trial's first members."""
    return f"partial model {number}", f"partial outcomes {number}"


def whole_blobs(number: int) -> tuple[str, str]:
    return model_blob(number), outcomes_blob(number)


def trial_blobs(number: int) -> list[str]:
    return [*whole_blobs(number), *partial_blobs(number)]


class StudyRecord:
    """A study's rows in the database: its settings, its trials, its data and its best models."""

    def __init__(self, database: Database, name: str, row: Row, optuna_id: int = -1) -> None:
        self.database = database
        self.name = name
        self.id: str = row.study
        self.release: str = row.release
        self.fingerprint: str = row.fingerprint
        self.about: dict[str, Any] = row.about
        self.trials = Trials(optuna_id, row.origin)
        self._added: dict[int, optuna.trial.FrozenTrial] = {}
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
        return optuna.load_study(study_name=self.name, storage=self.database.optuna)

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
        """The search's trials, and those queued for it."""
        return self.database.read(self.read)[1]

    def added_by_hand(self) -> list[optuna.trial.FrozenTrial]:
        """The other trials. They have no model, and their values are anyone's word."""

        def read(connection: Connection) -> list[optuna.trial.FrozenTrial]:
            ours = {entry.number for entry in self.read(connection)[1]}
            ids = self.trials.ids
            for number in ids.keys() - ours:
                if number not in self._added or not self._added[number].state.is_finished():
                    self._added[number] = self.database.optuna.get_trial(ids[number])
            return [self._added[number] for number in sorted(ids.keys() - ours)]

        return self.database.read(read)

    def best(self) -> Entry:
        entries = self.entries()
        if completed := ranked(entries):
            return completed[0]
        reasons = [entry.reason for entry in entries if entry.reason and not entry.open]
        advice = f"The last one failed: {reasons[-1]}" if reasons else "Run `starnet worker` to train some."
        raise StarnetError(f"No trial of {self.name} has completed. {advice}")

    def best_trial(self) -> optuna.trial.FrozenTrial:
        number = self.best().number
        return self.database.read(lambda _: self.database.optuna.get_trial(self.trials.ids[number]))

    def dataset(self) -> Dataset:
        """The encoded rows, read from the database at each call."""
        from ...data.dataset import Dataset

        content = self.blob(DATASET_BLOB)
        if content is None:
            self.optuna_id()  # which says so if the study was deleted
            raise StudyNotFound(
                f"{self.name} is a copy from another database, and Optuna copies no data or models. "
                f"To bring the data, run its search again with --study {self.name} and this --storage."
            )
        return Dataset.from_bytes(content)

    def blob(self, name: str) -> bytes | None:
        return self.database.read(lambda connection: read_blob(connection, self.id, name))

    def row(self, connection: Connection) -> Row:
        """What changes: the budget, whether it has finished, and its id and name in Optuna."""
        if (
            row := connection.execute(_STANDING, {"id": self.id, "quoted": json.dumps(self.id)}).first()
        ) is None:
            raise StudyNotFound(f"The study {self.name} was deleted.")
        if (row.study_id, row.study_name) != (self.trials.study_id, self.name):
            self.name, self.trials, self._added = row.study_name, Trials(row.study_id, self._row.origin), {}
            vars(self).pop("study", None)
        return row

    def read(self, connection: Connection) -> tuple[Row, list[Entry]]:
        row = self.row(connection)
        return row, self.trials.read(connection)

    def update(self, connection: Connection, **values: Any) -> None:
        connection.execute(tables.studies.update().filter_by(study=self.id).values(values))

    def optuna_id(self) -> int:
        return self.database.read(self.row).study_id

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

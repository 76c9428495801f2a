"""The tables kept beside Optuna's own, for what it lacks: a study's data and models, and workers' leases.

Rows belong to a study's `id`, a UUID that is also one of its user attributes. Optuna's own ids and
names will not do: optuna-dashboard renames a study by copying it.
"""

import json

from sqlalchemy import (
    JSON,
    Column,
    Connection,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    String,
    Table,
    Text,
    text,
)

ID_ATTRIBUTE = "starnet_id"
DESCRIPTION = ("release", "fingerprint", "about", "spec", "origin")

metadata = MetaData()

format_version = Table("starnet_format", metadata, Column("version", Integer, primary_key=True))

studies = Table(
    "starnet_studies",
    metadata,
    Column("study", String(32), primary_key=True),
    Column("release", Text, nullable=False),  # of the package that created it
    Column("fingerprint", Text, nullable=False),  # of its data
    Column("about", JSON, nullable=False),
    Column("spec", Text, nullable=False),
    Column("max_trials", Integer),
    Column("max_work", Double),
    Column(
        "origin", String(32)
    ),  # the id that its trials bear: its own, or that of the study it is a copy of
    Column("ended_at", Integer),  # the number of trials that it had when nothing was left to train
    Column("closer", String(32)),  # the worker that is storing its answer
)

workers = Table(
    "starnet_workers",
    metadata,
    Column("worker", String(32), primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("pid_space", Text),
    Column("device", Text, nullable=False),
    Column("expires", Double, nullable=False),  # Unix time, by the database's clock
    Column("studies", Text, nullable=False),  # the ids of those that it serves
)

chunks = Table(
    "starnet_chunks",
    metadata,
    Column("study", String(32), primary_key=True),
    Column("name", String(64), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("total", Integer, nullable=False),
    Column("sha256", String(64), nullable=False),
    Column("content", LargeBinary, nullable=False),
)


def marked(connection: Connection) -> list[Row]:
    """The Optuna studies that bear an id, oldest first. Of several with the same id, the later are copies."""
    query = (
        "SELECT study_id, study_name, substr(value_json, 2, 32) AS id FROM studies "
        f"JOIN study_user_attributes USING (study_id) WHERE key = '{ID_ATTRIBUTE}' ORDER BY study_id"
    )
    return list(connection.execute(text(query)))


def describe_for_copies(connection: Connection, study: str, optuna_id: int) -> None:
    """Keep the settings in a system attribute too, which goes with a copy into another database."""
    statement = (
        "INSERT INTO study_system_attributes (study_id, key, value_json) VALUES (:id, 'starnet', :content) "
        "ON CONFLICT DO NOTHING"
    )
    if row := connection.execute(studies.select().filter_by(study=study)).first():
        content = json.dumps({name: getattr(row, name) for name in DESCRIPTION})
        connection.execute(text(statement), {"id": optuna_id, "content": content})

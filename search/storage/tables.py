"""The tables kept beside Optuna's own.

Rows belong to a study's `id`, a UUID that is also one of its user attributes. Optuna's own ids and
names will not do: SQLite reuses the ids, and the dashboard renames a study by copying it.
"""

from sqlalchemy import JSON, Boolean, Column, Double, Integer, LargeBinary, MetaData, String, Table, Text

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
    Column("finished", Boolean, nullable=False, default=False),
)

# One row per Optuna trial, written in the same transaction: all that scheduling needs, cheap to read.
trials = Table(
    "starnet_trials",
    metadata,
    Column("study", String(32), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("configuration", Text, nullable=False),
    Column("state", String(8), nullable=False),
    Column("worker", String(32)),
    Column("failures", Integer, nullable=False, default=0),
    Column("reason", Text),
    Column("score", Double),
    Column("work", Double, nullable=False),
    Column("seconds", Double),
    Column("members", Integer, nullable=False, server_default="0"),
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

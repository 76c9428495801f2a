"""Stored formats are numbered from 1, and each older one has a migration to the next."""

from collections.abc import Sequence
from typing import TypeVar

from .errors import InputError

Migration = TypeVar("Migration")


def pending(migrations: Sequence[Migration], version: object, name: str) -> Sequence[Migration]:
    """The migrations that bring `version` up to date. The first of `migrations` starts from version 1."""
    current = len(migrations) + 1
    if not isinstance(version, int) or not 1 <= version <= current:
        raise InputError(
            f"{name} has format version {version}; this release reads 1 to {current}. Upgrade starnet-search."
        )
    return migrations[version - 1 :]

"""What can go wrong between a worker and its database."""

from ..data.errors import StarnetError


class StorageError(StarnetError):
    """The database refused a read or a write."""


class Unreachable(StorageError):
    """The server cannot be reached now, and may come back."""


class Busy(StorageError):
    """Another process holds a lock that is needed."""


class StudyNotFound(StarnetError):
    """The database or the study does not exist, or no longer does."""


class ClaimLost(Exception):
    """The trial was taken from this worker, which had been silent for too long."""

"""Which trial is best. Test metrics are not among the things that it can see."""

from collections.abc import Iterable

from .ledger import Entry, State


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """The completed trials, best first: by score, and the cheaper of two that tie."""
    completed = (entry for entry in entries if entry.state == State.COMPLETE)
    return sorted(completed, key=lambda entry: (-(entry.score or 0.0), entry.work, entry.configuration))

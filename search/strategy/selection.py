"""Which trial is best. Test metrics are not among the things that it can see."""

from collections.abc import Iterable

from ..trial import Entry, State


def best_first(entries: Iterable[Entry]) -> list[Entry]:
    """Best value first, and the earlier of two that are equal, as Optuna's `best_trial` has it."""
    return sorted(entries, key=lambda entry: (-entry.merit, entry.number))


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """The completed trials, best first."""
    return best_first(entry for entry in entries if entry.state == State.COMPLETE)

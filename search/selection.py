"""Which trial is best. Test metrics are not among the things that it can see."""

from collections.abc import Iterable

from .ledger import Entry, State


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """The completed trials, best first, and the cheaper of two that are equal."""
    completed = (entry for entry in entries if entry.state == State.COMPLETE)
    return sorted(completed, key=lambda entry: (_loss(entry), entry.work, entry.configuration))


def _loss(entry: Entry) -> float:
    # Out-of-bag error is mostly the baseline's, so among good trials its noise hides which has the truest
    # effects. The effect loss differs far less between trials, so it only settles near-ties.
    return (1 - (entry.score or 0.0)) * (1 if entry.effect_loss is None else entry.effect_loss)

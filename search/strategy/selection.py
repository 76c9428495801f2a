"""Which trial is best. Test metrics are not among the things that it can see."""

import math
from collections.abc import Iterable

from ..trial import Entry, State

TIE_MARGIN = 0.02  # of the variance that the highest score leaves unexplained
_SCORE_POWER = 1 / 32  # what the score still counts for among ties, against the effect loss


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """The completed trials, best first, and the cheaper of two that are equal.

    Out-of-bag error is mostly the baseline's, so among the highest scores it says little about which trial
    has the truest effects. Where trials have an effect loss, that decides among those that tie.
    """
    tied, others = _split(entries)
    return [*sorted(tied, key=_tie_loss), *others]


def contenders(entries: Iterable[Entry]) -> list[Entry]:
    """The trials that are the best, or could become so when a higher score ends the tie for others."""
    front: list[Entry] = []
    for entry in _split(entries)[0]:
        if not front or _tie_loss(entry) < _tie_loss(front[-1]):
            front.append(entry)
    return front


def _split(entries: Iterable[Entry]) -> tuple[list[Entry], list[Entry]]:
    """The trials that tie with the highest score, and the other completed ones, each by falling score."""
    completed = (entry for entry in entries if entry.state == State.COMPLETE)
    by_score = sorted(completed, key=lambda entry: (_unexplained(entry), entry.work, entry.configuration))
    ties = sum(_unexplained(entry) <= _unexplained(by_score[0]) * (1 + TIE_MARGIN) for entry in by_score)
    return by_score[:ties], by_score[ties:]


def _unexplained(entry: Entry) -> float:
    return 1 - (entry.score or 0.0)


def _tie_loss(entry: Entry) -> float:
    if entry.effect_loss is None:
        return math.inf
    return entry.effect_loss * _unexplained(entry) ** _SCORE_POWER

"""Stopping trials after their first members: by successive halving, or by a margin behind the best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...models.settings import blend_margin
from ..trial import Entry, State
from .selection import best_first
from .spec import Spec

FULL_MARGIN_ROWS = 5000
_SLOW_WORK = 10


class Heat(NamedTuple):
    promoted: list[Entry]  # best first
    eliminated: list[Entry]


def next_stage(spec: Spec, members: int) -> int | None:
    """Where a trial that has trained `members` pauses next, if it does."""
    return next((stage for stage in spec.places if stage > members), None)


def next_heat(spec: Spec, rows: int, entries: Sequence[Entry]) -> Heat:
    """The trials paused at the earliest stage, once no other is still on its way there.

    Completed trials keep their places, so those that extend a finished study go on only if they do better.
    """
    stage = min((entry.members for entry in entries if entry.open), default=0)
    paused = [entry for entry in entries if entry.state == State.WAITING and entry.members == stage > 0]
    if not paused:
        return Heat([], [])
    completed = [entry for entry in entries if entry.state == State.COMPLETE]
    leaders = best_first([*paused, *completed])
    if spec.blend and spec.objective == "oob_r2":
        leaders.sort(key=lambda entry: -entry.merit + _handicap(entry, rows))
    leaders = leaders[: spec.places[stage]]
    return Heat([e for e in leaders if e.open], [entry for entry in paused if entry not in leaders])


def _handicap(entry: Entry, rows: int) -> float:
    """The lead in R² that a slow trial needs. Without it, noise would often choose the slowest of equals."""
    return max(entry.work / _SLOW_WORK - 1, 0) * blend_margin(entry.merit, rows) if entry.open else 0.0


def trails(spec: Spec, rows: int, entries: Sequence[Entry], members: int, score: float) -> bool:
    """Whether a score trails the best by more than a share of the variance that the best leaves unexplained.

    `spec.pruning` has that share for each stage. On large tables it narrows, as the noise in a score does.
    """
    margins = {int(stage): margin for stage, margin in spec.pruning.items()}
    if members not in margins:
        return False
    best = max((entry.merit for entry in entries if entry.state == State.COMPLETE), default=score)
    return best - score > min(math.sqrt(FULL_MARGIN_ROWS / rows), 1) * margins[members] * (1 - best)

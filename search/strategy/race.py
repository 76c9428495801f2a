"""Successive halving over members: trials pause at each stage, and only the best of them go on."""

from collections.abc import Sequence
from typing import NamedTuple

from ..trial import Entry, State
from .selection import best_first
from .spec import Spec


class Heat(NamedTuple):
    promoted: list[Entry]  # best first
    eliminated: list[Entry]


def next_stage(spec: Spec, members: int) -> int | None:
    """Where a trial that has trained `members` pauses next, if it does."""
    return next((stage for stage in spec.places if stage > members), None)


def next_heat(spec: Spec, entries: Sequence[Entry]) -> Heat:
    """The trials paused at the earliest stage, once no other is still on its way there.

    Completed trials keep their places, so those that extend a finished study go on only if they do better.
    """
    stage = min((entry.members for entry in entries if entry.open), default=0)
    paused = [entry for entry in entries if entry.state == State.WAITING and entry.members == stage > 0]
    if not paused:
        return Heat([], [])
    completed = [entry for entry in entries if entry.state == State.COMPLETE]
    leaders = best_first([*paused, *completed])[: spec.places[stage]]
    return Heat([e for e in leaders if e.open], [entry for entry in paused if entry not in leaders])

"""Which configuration runs next: the portfolio in order, then the grid or a sampler's, and none twice.

With the grid and TPE a proposal depends only on the spec and the trials so far, so a resumed search goes on
as it would have.
"""

import dataclasses
import math
import random
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from ..trial import Entry, State
from .samplers import Sampler
from .selection import ranked
from .space import MAX_GRID, Params, configuration_key
from .spec import OPTUNA_SAMPLERS, Spec

FAILURES_IN_A_ROW = 10

Candidate = tuple[str, Params]


class SampleFirst(Exception):
    """A sampler can take seconds, so it is asked outside the study's lock: pass these to `sample`."""


class Proposer:
    def __init__(self, spec: Spec, cost: Callable[[Params], float]) -> None:
        self._spec = spec
        self.cost = cost
        self._listed = list(map(_keyed, spec.first_configurations))
        self._listed += self._shuffled_grid if spec.sampler == "grid" else []
        self._sampler: Sampler | None = None
        self._sampled: list[Candidate] = []
        self._nothing_left_at: tuple[int, float] | None = None

    def propose(self, entries: Sequence[Entry], room: float) -> Params | None:
        """The first untried candidate whose work fits in `room`."""
        if (params := self._first(chain(self._listed, self._sampled), entries, room)) is not None:
            return params
        failing = sum(e.state == State.FAIL for e in entries[-FAILURES_IN_A_ROW:]) == FAILURES_IN_A_ROW
        if (
            self._spec.sampler in OPTUNA_SAMPLERS
            and not failing
            and self._nothing_left_at != (len(entries), room)
        ):
            raise SampleFirst(entries, room)
        return None

    def sample(self, entries: Sequence[Entry], room: float, hints: Sequence[Entry] = ()) -> None:
        """Have a candidate ready for `propose`, if there is one. `hints` are results from elsewhere."""
        spec = self._spec
        crowded = any(entry.state == State.RUNNING for entry in entries)  # then all would draw the same
        salt = [random.SystemRandom().getrandbits(32)] * crowded
        seed = int(np.random.SeedSequence([spec.seed, len(entries), *salt]).generate_state(1)[0])
        if self._sampler is None or spec.sampler == "tpe":
            self._sampler = Sampler(spec, seed)
        params = self._first(map(_keyed, self._sampler.draws([*hints, *entries])), entries, room)
        # A sampler keeps to what it has tried as a small space fills up; a count of trials must still be met.
        if params is None and room == math.inf:
            params = self._first(self._any_order(seed), entries, room)
        self._sampled = [] if params is None else [_keyed(params)]
        self._nothing_left_at = (len(entries), room) if params is None else None

    def fill_in(self, given: Params, entries: Sequence[Entry]) -> Params:
        """A queued trial's settings. The rest are the best trial's, or the next best's to make it new."""
        given = self._spec.checked(given)
        axes = self._spec.axes.distributions
        others = (params for _, params in chain(self._listed, self._any_order(self._spec.seed)))
        bases = chain((entry.params for entry in ranked(entries)), others)
        candidates = (_keyed({name: base[name] for name in axes} | given) for base in bases)
        first = next(candidates)
        fresh = (
            None
            if given.keys() >= axes.keys()
            else self._first(chain([first], candidates), entries, math.inf)
        )
        return first[1] if fresh is None else fresh

    def _first(self, candidates: Iterable[Candidate], entries: Sequence[Entry], room: float) -> Params | None:
        tried = {entry.configuration for entry in entries}
        return next(
            (params for key, params in candidates if key not in tried and self.cost(params) <= room), None
        )

    def _any_order(self, seed: int) -> Iterable[Candidate]:
        if self._spec.axes.size <= MAX_GRID:
            yield from self._shuffled_grid
        else:
            at_random = Sampler(dataclasses.replace(self._spec, **_AT_RANDOM), seed)
            yield from (_keyed(params) for _ in range(10) for params in at_random.draws([]))

    @cached_property
    def _shuffled_grid(self) -> list[Candidate]:
        grid = list(map(_keyed, self._spec.axes.configurations()))
        random.Random(self._spec.seed).shuffle(grid)
        return grid


_AT_RANDOM: dict = {"sampler": "random", "sampler_options": {}, "budget": {"trials": 1}}


def _keyed(params: Params) -> Candidate:
    return configuration_key(params), params

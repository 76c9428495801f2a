"""Which configuration runs next: the portfolio in order, then the grid or TPE, and none twice.

A proposal depends only on the spec and the trials so far, so a resumed search goes on as it would have.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import optuna
from optuna.trial import TrialState, create_trial

from ..quiet import quiet_optuna
from ..trial import Entry, State
from .space import MAX_GRID, Params, configuration_key
from .spec import Spec

TPE_STARTUP_TRIALS = 6
TPE_ASKS = 12
TPE_BEST, TPE_LATEST = 40, 60  # the trials that TPE models, so that its cost stays flat in long studies
FAILURES_IN_A_ROW = 10

Candidate = tuple[str, Params]


class Proposer:
    def __init__(self, spec: Spec, cost: Callable[[Params], float]) -> None:
        self._spec = spec
        self._cost = cost

    def propose(self, entries: Sequence[Entry], room: float) -> Params | None:
        """The first untried candidate whose work fits in `room`."""
        tried = {entry.configuration for entry in entries}
        fresh = (params for key, params in self._candidates(entries, room) if key not in tried)
        return next((params for params in fresh if self._cost(params) <= room), None)

    def _candidates(self, entries: Sequence[Entry], room: float) -> Iterator[Candidate]:
        spec = self._spec
        yield from map(_keyed, spec.first_configurations)
        if spec.sampler == "grid":
            yield from self._shuffled_grid
        if spec.sampler == "tpe" and not _keeps_failing(entries):
            yield from map(_keyed, _ask_tpe(spec, entries))
            # TPE keeps to what it has tried as a small space fills up; a count of trials must still be met.
            if room == math.inf:
                yield from self._shuffled_grid if spec.size <= MAX_GRID else _random_draws(spec, entries)

    @cached_property
    def _shuffled_grid(self) -> list[Candidate]:
        grid = list(map(_keyed, self._spec.axes.configurations()))
        random.Random(self._spec.seed).shuffle(grid)
        return grid


def _keyed(params: Params) -> Candidate:
    return configuration_key(params), params


def _keeps_failing(entries: Sequence[Entry]) -> bool:
    return sum(entry.state == State.FAIL for entry in entries[-FAILURES_IN_A_ROW:]) == FAILURES_IN_A_ROW


def _ask_tpe(spec: Spec, entries: Sequence[Entry]) -> Iterator[Params]:
    with quiet_optuna():
        sampler = optuna.samplers.TPESampler(n_startup_trials=TPE_STARTUP_TRIALS, seed=_seed(spec, entries))
        study = optuna.create_study(direction="maximize", sampler=sampler)
    distributions = spec.axes.distributions
    for entry in _history(entries):
        state = TrialState.RUNNING if entry.score is None else TrialState.COMPLETE
        study.add_trial(
            create_trial(state=state, value=entry.score, params=entry.params, distributions=distributions)
        )
    for _ in range(TPE_ASKS):
        # A rejected proposal stays running, which steers the next one away from it.
        yield study.ask(distributions).params


def _history(entries: Sequence[Entry]) -> list[Entry]:
    earlier = [entry for entry in entries[:-TPE_LATEST] if entry.score is not None]
    best = sorted(earlier, key=lambda entry: entry.score or 0.0)[-TPE_BEST:]
    return [*best, *entries[-TPE_LATEST:]]


def _random_draws(spec: Spec, entries: Sequence[Entry]) -> Iterator[Candidate]:
    with quiet_optuna():
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(_seed(spec, entries)))
    return (_keyed(study.ask(spec.axes.distributions).params) for _ in range(100))


def _seed(spec: Spec, entries: Sequence[Entry]) -> int:
    return int(np.random.SeedSequence([spec.seed, len(entries)]).generate_state(1)[0])

"""Growing a bag in batches of members, and scoring it on the rows that each member did not draw."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..data.dataset import Dataset
from ..data.errors import InputError
from .batches import draw_bags
from .combine import combine
from .crew import Crew, Progress
from .ensemble import Ensemble, join, map_row_blocks
from .metrics import observed_r2
from .problem import Problem
from .settings import RACE_STAGES, Settings, loosened
from .training import Run


@dataclass(frozen=True)
class Bag:
    ensemble: Ensemble
    oob_outcomes: np.ndarray  # (rows, 2), NaN where a row is in every bag
    oob_score: float
    member_variance: float  # the mean variance between members, as a share of the outcome's
    mean_inverse_votes: float

    def projected_score(self, members: int) -> float:
        """The score expected of a larger bag, whose average has less of the members' noise."""
        noise = self.member_variance * (self.mean_inverse_votes - math.e / members)
        return self.oob_score + max(noise, 0)


@dataclass(frozen=True)
class Bagging:
    settings: Settings
    dataset: Dataset
    members: int
    seed: int
    device: str
    n_jobs: int | None

    def grow(
        self, on_progress: Callable[[float], None] | None, on_stage: Callable[[int, float], None] | None
    ) -> Bag:
        loose = loosened(self.settings)
        extra = max(self.members // 5, 2) if loose else 0
        progress = Progress((self.members + extra) * self.settings.steps, on_progress)
        racing = on_stage and self.device == "cpu"  # a GPU trains a hundred members about as fast as eight
        stages = [size for size in RACE_STAGES if racing and size < self.members]
        with Crew(self.n_jobs, progress.tick) as crew:
            problem = Problem(self.settings, self.dataset, self.seed)
            parts = []
            for first, last in pairwise([0, *stages, self.members]):
                parts.append(self._train(problem, range(first, last), crew, progress))
                ensembles, counts = zip(*parts, strict=True)
                bag = self._score(join(ensembles), np.concatenate(counts), crew)
                if on_stage and last < self.members:
                    on_stage(last, bag.projected_score(self.members))
            if loose:
                del problem  # its copy of the table
                doubters, _ = self._train(
                    Problem(loose, self.dataset, self.seed), range(extra), crew, progress
                )
                bag = replace(bag, ensemble=replace(bag.ensemble, loose=doubters.network))
        return bag

    def snapshots(self, steps: Iterable[int]) -> Iterator[Bag]:
        run = self._start(Problem(self.settings, self.dataset, self.seed), range(self.members))
        for stop in steps:
            if not run.step < stop <= self.settings.steps:
                raise InputError(f"Steps must rise from 1 to at most {self.settings.steps}; {stop} does not.")
            with Crew(self.n_jobs) as crew:
                run.advance(stop, crew)
                bag = self._score(*run.snapshot(crew), crew)
            yield bag

    def _start(self, problem: Problem, members: range) -> Run:
        return Run(
            problem,
            members,
            draw_bags(self.dataset.treated, self.dataset.cluster, self.seed, members),
            self.device,
        )

    def _train(
        self, problem: Problem, members: range, crew: Crew, progress: Progress
    ) -> tuple[Ensemble, np.ndarray]:
        run = self._start(problem, members)
        run.advance(self.settings.steps, crew, progress.add)
        return run.snapshot(crew)

    def _score(self, ensemble: Ensemble, counts: np.ndarray, crew: Crew) -> Bag:
        dataset, x = self.dataset, self.dataset.x

        def out_of_bag(rows: slice) -> tuple[np.ndarray, ...]:
            return combine(ensemble.block_outcomes(x[rows]), counts[:, rows].T == 0)

        blocks = map_row_blocks(out_of_bag, len(x), ensemble.network, crew)
        means, variances, votes = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        outcomes = ensemble.in_outcome_units(means)
        score = observed_r2(dataset, outcomes)
        between = dataset.observed(variances)[votes > 1] * ensemble.scaler.outcome[1] ** 2
        return Bag(
            ensemble,
            outcomes,
            score,
            member_variance=float(between.sum() / max(len(between), 1) / dataset.y[votes > 0].var()),
            mean_inverse_votes=float(np.mean(1 / votes[votes > 0])),
        )

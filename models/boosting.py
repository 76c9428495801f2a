"""STARNets boosted by AdaBoost.R2."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..data.dataset import Dataset
from ..data.errors import InputError
from .adaboost import Round, boost, weighted_median
from .combine import Prediction
from .crew import Crew, Progress
from .ensemble import Ensemble, join, map_row_blocks
from .estimators import BaseSTARNet, OnProgress, store_parameters
from .problem import Problem
from .training import Run


@dataclass(frozen=True)
class BoostedEnsemble(Ensemble):
    weights: np.ndarray = field(kw_only=True)

    def predict(self, x: np.ndarray, n_jobs: int | None = -1) -> Prediction:
        """Boosted members differ by design, so their spread is no measure of doubt and is left as NaN."""
        with Crew(n_jobs) as crew:
            return Prediction(self.medians(x, crew), np.full(len(x), np.nan))

    def medians(self, x: np.ndarray, crew: Crew, voting: np.ndarray | None = None) -> np.ndarray:
        """Each outcome's weighted median over the members that `voting` (rows, members) allows."""

        def block(rows: slice) -> np.ndarray:
            weights = self.weights if voting is None else self.weights * voting[rows, None]
            return weighted_median(self.block_outcomes(x[rows]), weights)

        return self.in_outcome_units(np.concatenate(map_row_blocks(block, len(x), self.network, crew)))


class BoostedSTARNet(BaseSTARNet):
    """STARNets trained in turn on resamples that favour badly predicted rows, joined by a weighted median.

    The parameters are those of `BaggedSTARNet`; boosting may stop short of `n_members`. Binary outcomes
    keep their logistic heads, and are boosted on the error of the probability. There are no intervals.

    Attributes
    ----------
    oob_score_, oob_outcomes_, oob_effect_ : as for `BaggedSTARNet`, from the members that did not draw each
        row. Whether a row is drawn depends on its own outcome, so this score is not free of bias: use it to
        compare boosted models with each other, and a bag for inference.
    """

    ensemble_type = BoostedEnsemble
    n_members: int

    def __init__(
        self,
        layers: int = 1,
        width: int = 2,
        activation: str = "tanh",
        l2: float = 1e-3,
        propensity: bool = False,
        *,
        l1: float = 0.0,
        head_penalty: float = 0.0,
        skip: bool = False,
        linear: bool = False,
        slope_penalty: float = 0.0,
        learning_rate: float | None = None,
        n_members: int = 10,
        steps: int = 2000,
        recipe: str = "short",
        device: str = "cpu",
        n_jobs: int | None = -1,
        random_state: int | None = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit_dataset(self, dataset: Dataset, on_progress: OnProgress = None) -> Self:
        if dataset.cluster is not None:
            raise InputError("Boosting draws single rows, so it cannot respect clusters. Use BaggedSTARNet.")
        settings, seed = self._checked(dataset, self.n_members)
        progress = Progress(self.n_members * settings.steps, on_progress)
        with Crew(self.n_jobs, progress.tick) as crew:
            rounds = self._boost(Problem(settings, dataset, seed), dataset, crew, progress)
            members, drawn, weights = zip(*rounds, strict=True)
            joined = join(members)
            ensemble = BoostedEnsemble(joined.network, joined.scaler, weights=np.array(weights))
            outcomes = ensemble.medians(dataset.x, crew, voting=~np.column_stack(drawn))
        self._keep_out_of_bag(dataset, outcomes)
        return self._keep(dataset, ensemble)

    def _boost(
        self, problem: Problem, dataset: Dataset, crew: Crew, progress: Progress
    ) -> list[Round[Ensemble]]:
        def fit(number: int, counts: np.ndarray) -> tuple[Ensemble, np.ndarray]:
            run = Run(problem, range(number, number + 1), counts[None], self.device)
            run.advance(problem.settings.steps, crew, progress.add)
            member, _ = run.snapshot(crew)
            return member, dataset.observed(member.member_outcomes(dataset.x, self.n_jobs)[0])

        return boost(fit, dataset.y, dataset.treated, self.n_members, np.random.default_rng(problem.seed))

"""One study's trials, as the correlation reads them."""

import math
from dataclasses import dataclass

import pandas as pd

from ...models import agreement
from ...models.metrics import METRICS, Metric


@dataclass(frozen=True, eq=False)
class StudyTrials:
    """One study's completed trials, best out-of-bag R² first."""

    name: str
    label: str
    trials: pd.DataFrame
    axes: list[str]
    metric_name: str
    top_share: float
    pruned: pd.DataFrame  # scored by their first members; the test metric is missing where they recorded none
    answer: dict[str, float]  # the scores of the study's answer, where that is not simply its best trial

    @property
    def metric(self) -> Metric:
        return METRICS[self.metric_name]

    @property
    def column(self) -> str:
        return f"test_{self.metric_name}"

    @property
    def top(self) -> pd.DataFrame:
        return self.trials.head(math.ceil(round(self.top_share * len(self.trials), 9)))

    @property
    def scored_pruned(self) -> pd.DataFrame:
        return self.pruned.dropna(subset=["oob_r2", self.column])

    @property
    def with_pruned(self) -> pd.DataFrame:
        if self.scored_pruned.empty:
            return self.trials
        return pd.concat([self.trials, self.scored_pruned], ignore_index=True)

    @property
    def answer_result(self) -> float | None:
        return self.answer.get(self.column)

    def pearson(self, trials: pd.DataFrame) -> agreement.Correlation:
        return agreement.pearson(trials.oob_r2.to_numpy(), trials[self.column].to_numpy())

    def spearman(self, trials: pd.DataFrame, criterion: str = "oob_r2") -> agreement.Correlation:
        return agreement.spearman(trials[criterion].to_numpy(), trials[self.column].to_numpy())

    def subsets(self) -> dict[str, pd.DataFrame]:
        completed = {"all": self.trials, f"top {self.top_share:.0%}": self.top}
        return completed if self.scored_pruned.empty else completed | {"with pruned": self.with_pruned}

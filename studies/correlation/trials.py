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
    pruned: int

    @property
    def metric(self) -> Metric:
        return METRICS[self.metric_name]

    @property
    def column(self) -> str:
        return f"test_{self.metric_name}"

    @property
    def top(self) -> pd.DataFrame:
        return self.trials.head(math.ceil(round(self.top_share * len(self.trials), 9)))

    def pearson(self, trials: pd.DataFrame) -> agreement.Correlation:
        return agreement.pearson(trials.oob_r2.to_numpy(), trials[self.column].to_numpy())

    def spearman(self, trials: pd.DataFrame, criterion: str = "oob_r2") -> agreement.Correlation:
        return agreement.spearman(trials[criterion].to_numpy(), trials[self.column].to_numpy())

    def subsets(self) -> dict[str, pd.DataFrame]:
        return {"all": self.trials, f"top {self.top_share:.0%}": self.top}

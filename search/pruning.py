"""Racing: a trial stops early when its first members already trail the best completed trial."""

from collections.abc import Mapping

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial


class MarginPruner(BasePruner):
    """Prunes a score that trails the best by more than a share of the variance the best leaves unexplained.

    `margins` maps the number of members trained to that share. Other stages never prune.
    """

    def __init__(self, margins: Mapping[str, float]) -> None:
        self._margins = {int(members): margin for members, margin in margins.items()}

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        members = trial.last_step
        if members is None or members not in self._margins:
            return False
        try:
            best = study.best_value
        except ValueError:  # no trial has completed yet
            return False
        return best - trial.intermediate_values[members] > self._margins[members] * (1 - best)

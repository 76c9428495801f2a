"""Racing: a trial stops early when its first members already trail the best completed trial."""

import math
from collections.abc import Mapping

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial

FULL_MARGIN_ROWS = 5000


class MarginPruner(BasePruner):
    """Prunes a score that trails the best by more than a share of the variance the best leaves unexplained.

    `margins` maps the number of members trained to that share. Other stages never prune. On large tables the
    margins narrow, as the noise in a score does.
    """

    def __init__(self, margins: Mapping[str, float], rows: int) -> None:
        narrowing = min(math.sqrt(FULL_MARGIN_ROWS / rows), 1)
        self._margins = {int(members): narrowing * margin for members, margin in margins.items()}

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        members = trial.last_step
        if members is None or members not in self._margins:
            return False
        try:
            best = study.best_value
        except ValueError:  # no trial has completed yet
            return False
        return best - trial.intermediate_values[members] > self._margins[members] * (1 - best)

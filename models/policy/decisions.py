"""The questions about decisions that a model, a fitted search and a stored study answer."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ...data.encoding.labels import listing
from ...data.errors import DataWarning, InputError
from ...data.prepare import prepare_new
from ...data.schema import Schema
from ..inference.analysis import Analysis, CrossFit
from ..predictor import Predictor
from ..sketch import RowSketch
from .allocation import Terms
from .evaluation import Evaluation, evaluate_rows, r_score, read_priorities
from .learning import recommend
from .policy import Policy
from .rule import Rule

_ROW_METADATA = ("treatment", "cluster", "sample_weight", "propensity")
_TRAINED_ON = "Some of these rows were trained on, so the model would look better on them than it is."
_IF_NEW = "If you know that all are new, say so with --assume-new (in Python, assume_new=True)."


class Evaluator(Predictor):
    """What needs only the model and new rows."""

    # With scikit-learn's metadata routing on, these are passed along without being asked for.
    __metadata_request__fit: ClassVar = dict.fromkeys([*_ROW_METADATA, "control", "treated", "event"], True)
    __metadata_request__score: ClassVar = dict.fromkeys(_ROW_METADATA, True)

    def training_sketch(self) -> RowSketch | None:
        return None

    def evaluate(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        arm: object = None,
        compare: Any = None,
        policy: Policy | None = None,
        cost: Any = None,
        budget: float | None = None,
        better: str | None = None,
        cluster: Any = None,
        sample_weight: Any = None,
        propensity: Any = None,
        level: float = 0.95,
        assume_new: bool = False,
    ) -> Evaluation:
        """Qini, AUTOC, calibration and a policy's value on new rows, all doubly robust.

        arm : the arm to rank rows for. By default, each row's best predicted arm other than the control.
        compare : other scores by name, one value a row. The highest is treated first.
        policy : the policy to value. By default, the model's own choice given `cost`, `budget` and `better`,
            which are as for `policy()`.
        cluster, sample_weight, propensity : as for `fit`. An unknown propensity is fitted to these rows.
        assume_new : skip the check that none of the rows was trained on.
        """
        if (clusters := self._fitted()[0].cluster) is not None and cluster is None:
            raise InputError(
                f"The training rows came in clusters ({clusters!r}), so intervals need those of these rows. "
                "Give --cluster (in Python, cluster=). A row that stands alone is a cluster of its own."
            )
        design = {"cluster": cluster, "sample_weight": sample_weight, "propensity": propensity}
        fit, trained_on = self._new_rows(X, y, treatment, design)
        if trained_on is None and not assume_new:
            raise InputError(f"This model's file is too old to know its training rows. {_IF_NEW}")
        if trained_on and not assume_new:
            raise InputError(f"{_TRAINED_ON} Give only rows that were held out of the search. {_IF_NEW}")
        if arm is not None and fit.dataset.schema.arm_number(arm) == 0:
            raise InputError(
                f"{fit.dataset.schema.arms[0]!r} is the control. Name an arm to compare with it."
            )
        rule = _rule_to_value(fit.dataset.schema, policy, cost, budget, better)
        return evaluate_rows(fit, arm, read_priorities(fit.evidence, compare), rule, level)

    def score(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        cluster: Any = None,
        sample_weight: Any = None,
        propensity: Any = None,
    ) -> float:
        """The R-score on new rows. Higher is better; above 0, the effects beat the best constant effect."""
        if treatment is None:
            raise InputError(
                "`score` needs treatment=. For scikit-learn to pass it on, first call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        design = {"cluster": cluster, "sample_weight": sample_weight, "propensity": propensity}
        fit, trained_on = self._new_rows(X, y, treatment, design)
        if trained_on:  # no error, since `return_train_score` asks for just this
            warnings.warn(_TRAINED_ON, DataWarning, stacklevel=2)
        return r_score(fit)

    def _new_rows(
        self, X: Any, y: Any, treatment: Any, design: dict[str, Any]
    ) -> tuple[CrossFit, bool | None]:
        """The rows with the model's outcomes, among their own arms; and whether any was trained on."""
        schema, model = self._fitted()
        present = np.unique(schema.encode_arms(pd.Series(np.ravel(treatment))))
        arms = np.r_[0, present[present > 0]] if present.max(initial=0) else np.arange(len(schema.arms))
        dataset = prepare_new(
            replace(schema, arms=tuple(schema.arms[arm] for arm in arms)), X, y, treatment, **design
        )
        notes = [
            f"No row has the arm {label!r}, so it is left out."
            for label in schema.arms
            if label not in dataset.schema.arms
        ]
        if schema.weight is not None and design["sample_weight"] is None:
            notes.append(
                f"These rows count equally, though the training rows had weights ({schema.weight!r})."
            )
        sketch = self.training_sketch()
        trained_on = None if sketch is None else sketch.overlaps(replace(dataset, arm=arms[dataset.arm]))
        outcomes, *unobserved = (
            model.predict(part.x, self.n_jobs).outcomes[:, arms].astype(float)
            for part in (dataset, dataset.unobserved)
            if part is not None
        )
        return CrossFit(
            replace(dataset, notes=(*dataset.notes, *notes)), outcomes, None, *unobserved
        ), trained_on


class Decisions(Evaluator, Analysis):
    def training_sketch(self) -> RowSketch:
        return RowSketch.of(self.cross_fit().dataset)

    def policy(
        self,
        cost: Any = 0,
        budget: float | None = None,
        depth: int | None = 2,
        better: str = "higher",
        *,
        level: float = 0.95,
    ) -> Policy:
        """Whom to give which arm, with its value on rows that did not choose it.

        cost : of treating one row, in the outcome's units: one number, or one for each arm by label.
        budget : the most to spend for each row, on average. With no cost, the share of rows to treat at most.
        depth : 1 to 3 for a tree that a person can follow; None for the model's own choice for each row.
        better : whether a "higher" or a "lower" outcome is wanted.

        Unless targeting beats the best single arm on held-out rows, the policy is that simple rule.
        """
        fit = self.cross_fit()
        schema = fit.dataset.schema
        terms = Terms.read(schema, cost, budget, better)

        def predict(x: np.ndarray) -> np.ndarray:
            return self._fitted()[1].predict(x, self.n_jobs).outcomes

        found = recommend(fit, terms, depth, level, self.n_jobs, predict)
        return Policy(schema, found, self.model_bytes())


def _rule_to_value(
    schema: Schema, policy: Policy | None, cost: Any, budget: float | None, better: str | None
) -> Rule | Terms:
    if policy is None:
        return Terms.read(schema, 0 if cost is None else cost, budget, better or "higher")
    if not (isinstance(policy, Policy) and replace(policy.schema, arms=schema.arms) == schema):
        raise InputError("That is no policy of this model. Give what its own `policy()` returned.")
    if policy.schema.arms != schema.arms:
        raise InputError(f"To value the policy, the rows need every arm: {listing(policy.schema.arms, 20)}.")
    if cost is not None or budget is not None or better not in (None, policy.rule.terms.better):
        raise InputError("A policy has its own cost, budget and direction. Leave those out.")
    return policy.rule


class _EffectScorer:
    """`score` as scikit-learn's `scoring=`, for use beside other scorers."""

    def __call__(self, estimator: Any, X: Any, y: Any, **metadata: Any) -> float:
        return estimator.score(X, y, **metadata)

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner="effect_scorer")
        for name in _ROW_METADATA:
            request.score.add_request(param=name, alias=True)
        return request


effect_scorer = _EffectScorer()

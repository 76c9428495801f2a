"""Judging a model, and a policy, on new rows whose treatment and outcome are known."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...data.encoding.cells import read_numbers
from ...data.errors import InputError
from ...data.schema import Schema
from ..inference.analysis import CrossFit
from ..inference.evidence import Evidence
from ..nuisance.outcomes import estimate_outcomes
from .allocation import Price, Terms
from .estimates import Estimate, Sample, intervals
from .ranking import Ranking, calibration
from .rule import Rule, Valuation

MODEL = "model"
_MAX_COMPARED = 50


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The tables have the columns estimate, standard_error, low and high. In all but `calibration` and
    `value`, which are in the outcome's own terms, higher is better whichever way the outcome is.
    """

    schema: Schema
    arm: str | None  # None where each row is taken to get the arm that is predicted to be its best
    rule: Rule
    rows: int
    qini: pd.DataFrame  # "model", then each score compared with it
    autoc: pd.DataFrame
    qini_difference: pd.DataFrame  # the model's less each other score's, paired
    autoc_difference: pd.DataFrame
    curves: pd.DataFrame  # by score and share treated: the gain for each row of the table, before costs
    calibration: pd.DataFrame  # by fifth of the predicted effect, with `rows` and `predicted`
    valuation: Valuation
    shares: pd.Series  # of the rows, by the arm that the policy gives them
    scores: np.ndarray  # (rows given, arms), doubly robust; NaN where a row was dropped
    level: float
    notes: tuple[str, ...]

    @property
    def value(self) -> pd.DataFrame:
        return self.valuation.value

    @property
    def gain(self) -> pd.DataFrame:
        return self.valuation.gain

    @property
    def contrast(self) -> str:
        arm = "each row's best predicted arm" if self.arm is None else repr(self.arm)
        return f"{arm} against {self.schema.arms[0]!r}"

    def verdict(self) -> str:
        qini = Estimate(*self.qini.loc[MODEL])
        sentences = ["These rows do not show that the model ranks better than chance."]
        if qini.low > 0 or qini.high < 0:
            sentences = [f"The model ranks these rows {'better' if qini.low > 0 else 'worse'} than chance."]
        for name, gap in self.qini_difference.iterrows():
            if gap.low > 0 or gap.high < 0:
                sentences.append(f"It ranks them {'better' if gap.low > 0 else 'worse'} than {name!r}.")
            else:
                sentences.append(f"Its difference from {name!r} could be chance.")
        return " ".join(sentences)

    def ranking_table(self) -> pd.DataFrame:
        """Qini and AUTOC as text: for each score, and then for the model less each other."""
        columns = {}
        for name, own, gaps in (
            ("Qini", self.qini, self.qini_difference),
            ("AUTOC", self.autoc, self.autoc_difference),
        ):
            columns[name] = dict(intervals(own)) | dict(intervals(gaps).add_prefix(f"{MODEL} less "))
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        lines = [f"{self.rows:,} new rows; {self.contrast}. {self.verdict()}", ""]
        lines += [self.ranking_table().to_string(), "", f"{self.rule.terms.describe(self.schema)}:", ""]
        lines += [f"    {line}" for line in self.rule.lines(self.schema)]
        lines += ["", str(self.valuation), "", f"The best single arm is {self.valuation.simple}."]
        return "\n".join([*lines, f"Intervals are at {100 * self.level:g}%.", *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the rows' scores, for JSON."""
        tables = ("qini", "autoc", "qini_difference", "autoc_difference")
        terms, curves = self.rule.terms, self.curves.reset_index("share")
        return {
            "rows": self.rows,
            "arms": self.schema.arms,
            "arm": self.arm,
            "better": terms.better,
            "level": self.level,
            **{name: getattr(self, name).to_dict("index") for name in tables},
            "curves": {name: curves.loc[name].to_dict("records") for name in self.qini.index},
            "calibration": self.calibration.to_dict("records"),
            "policy": {
                "text": self.rule.lines(self.schema),
                "costs": terms.costs,
                "budget": terms.budget,
                "shares": self.shares.tolist(),
                **self.valuation.describe(),
            },
            "notes": self.notes,
        }


def evaluate_rows(
    fit: CrossFit, arm: object, compare: Mapping[str, np.ndarray], rule: Rule | Terms, level: float
) -> Evaluation:
    """`fit` holds new rows with the model's outcomes for them. Given only terms, the model is the policy."""
    evidence, schema = fit.evidence, fit.dataset.schema
    dataset, outcomes, sample = evidence.table, evidence.predicted, Sample.of(evidence, level)
    if isinstance(rule, Terms):
        rule = Rule(rule, None, Price.fit(rule.gains(outcomes), dataset.weights, rule.spend, rule.budget))
    sign, rows, named = rule.terms.sign, sample.rows, arm is not None or dataset.n_arms == 2
    arms = schema.arm_number(arm) if named else 1 + (sign * outcomes[rows, 1:]).argmax(axis=1)
    contrasts = np.eye(dataset.n_arms)[arms] - np.eye(dataset.n_arms)[0]
    predicted, effects = ((values * contrasts).sum(axis=1) for values in (outcomes[rows], sample.scores))
    priorities = {MODEL: sign * predicted} | {name: values[rows] for name, values in compare.items()}
    qini, autoc, curves = {}, {}, {}
    for name, values in priorities.items():
        ranking = Ranking(values, sign * effects, sample)
        qini[name], autoc[name], curves[name] = ranking.qini(), ranking.autoc(), ranking.gain_curve()
    chances = rule.assign(schema, dataset.x, outcomes, dataset.weights).chances(dataset.n_arms)
    return Evaluation(
        schema,
        schema.arms[schema.arm_number(arm)] if named else None,
        rule,
        len(rows),
        sample.table(qini.items()),
        sample.table(autoc.items()),
        sample.table((name, qini[MODEL].less(qini[name])) for name in compare),
        sample.table((name, autoc[MODEL].less(autoc[name])) for name in compare),
        pd.concat(curves, names=["score"]),
        calibration(predicted, contrasts, sample),
        Valuation.of(schema, sample, rule.terms, chances[rows]),
        pd.Series(np.average(chances, axis=0, weights=dataset.weights), schema.arms, name="share"),
        evidence.in_input_order(evidence.scores()),
        level,
        (*fit.dataset.describe_unobserved(), *dataset.notes, *sample.notes),
    )


def read_priorities(evidence: Evidence, compare: Any) -> dict[str, np.ndarray]:
    """Other models' scores, by name, for the rows of `evidence`."""
    if compare is None:
        return {}
    if not isinstance(compare, Mapping | pd.DataFrame):
        raise InputError('Name the scores to compare, as in compare={"current": scores}.')
    if len(compare.keys()) > _MAX_COMPARED:
        raise InputError(
            f"That is {len(compare.keys()):,} scores to compare; the limit is {_MAX_COMPARED}. Name fewer."
        )
    priorities = {}
    for name, given in compare.items():
        if str(name) == MODEL:
            raise InputError(f"{MODEL!r} is the name of the model's own scores. Give the others another.")
        if np.ndim(given) != 1:
            raise InputError(
                f"The score {name!r} needs one value a row, but has the shape {np.shape(given)}."
            )
        priorities[str(name)] = values = read_numbers(evidence.from_input_order(given).rename(name))
        if unranked := np.isnan(values).sum():
            raise InputError(
                f"The score {name!r} is missing in {unranked:,} rows. Fill them in, or leave those rows out."
            )
    return priorities


def r_score(fit: CrossFit) -> float:
    """1 - L(the model's effects) / L(the best constant effects), for the R-loss

        L(τ) = Σ w (Y - m(x) - Σ_a (1{A = a} - e(a, x)) τ(a, x))²

    m and e are cross-fitted on these rows, so every model is held to the same target.
    Source: Nie and Wager (2017), as in EconML's `RScorer`.
    """
    dataset, outcomes = fit.dataset, fit.oob_outcomes
    chances, root = fit.propensity.scores, np.sqrt(dataset.weights)
    residual = root * (dataset.y - (chances * estimate_outcomes(dataset, 0)).sum(axis=1))
    exposures = root[:, None] * (np.eye(dataset.n_arms)[dataset.arm] - chances)[:, 1:]
    own = residual - (exposures * (outcomes[:, 1:] - outcomes[:, :1])).sum(axis=1)
    constant = residual - exposures @ np.linalg.lstsq(exposures, residual)[0]
    return float(1 - own @ own / (constant @ constant))

"""The decision in a sentence, for the report's first screen."""

import numpy as np
from markupsafe import Markup

from ...data.schema import Schema
from ...models.inference.analysis import Analysis, CrossFit
from ...models.inference.overlap import OverlapError
from ...models.policy.allocation import Terms
from ...models.policy.estimates import Estimate, Sample, rounded
from ...models.policy.learning import recommend
from ...models.policy.rule import SIMPLE

_PARAGRAPH = Markup('<p class="callout" id="decision">{}</p>')


def decision_summary(search: Analysis | CrossFit, better: str | None = None) -> Markup:
    """Each arm's own rate, and what to do if treatment is free. With no direction, for both directions.

    Empty where the arms cannot be compared.
    """
    fit = search if isinstance(search, CrossFit) else search.cross_fit()
    try:
        sentences = [_decision(fit, way, stated=better is not None) for way in _directions(better)]
        sample = Sample.of(fit.evidence)
    except OverlapError:
        return Markup()
    return _PARAGRAPH.format(
        Markup(" ").join([_rates(fit.dataset.schema, sample), *sentences, *sample.notes])
    )


def _directions(better: str | None) -> tuple[str, ...]:
    return ("higher", "lower") if better is None else (better,)


def _rates(schema: Schema, sample: Sample) -> Markup:
    means = [sample.estimate(sample.mean(sample.scores, arm)) for arm in np.eye(len(schema.arms))]
    rates = [
        Markup("{} at <b>{}</b>").format(_amount(schema, mean.estimate, mean, "%"), label)
        for label, mean in zip(schema.arms, means, strict=True)
    ]
    measure = schema.measure if schema.binary else f"the mean of {schema.outcome}"
    return Markup("If {} were set alike for all rows, {} would be {} and {}.").format(
        schema.treatment, measure, Markup(", ").join(rates[:-1]), rates[-1]
    )


def _decision(fit: CrossFit, better: str, stated: bool) -> Markup:
    schema = fit.dataset.schema
    found = recommend(fit, Terms.read(schema, better=better), depth=None)
    lead = f"{'Since' if stated else 'If'} {better} is better, and costs aside,"
    if found.targets:
        gain = Estimate(*found.valuation.gain.loc[SIMPLE])
        low, middle, high = (
            _amount(schema, value, gain, "") for value in (gain.low, gain.estimate, gain.high)
        )
        return Markup(
            "{} <b>choose the arm row by row</b>: that beats the best single arm by an estimated {}{} "
            "(95% interval {} to {})."
        ).format(lead, middle, " percentage points" * schema.binary, low, high)
    best = found.shares.index(max(found.shares))
    rivals = [schema.arms[arm] for arm in found.rivals]
    if len(rivals) == len(schema.arms) - 1:
        return Markup("{} <b>no arm is reliably the best</b>, and targeting shows no gain.").format(lead)
    doubt = Markup(" ({} may be as good)").format(" or ".join(rivals)) if rivals else ""
    return Markup("{} <b>give everyone {}</b>{}; targeting shows no gain.").format(
        lead, schema.arms[best], doubt
    )


def _amount(schema: Schema, value: float, precision: Estimate, percent: str) -> str:
    if schema.binary:
        return rounded(100 * value, 1000 * precision.standard_error) + percent
    return rounded(value, 10 * precision.standard_error)

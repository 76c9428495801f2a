"""The report's paragraph on methods, and the command that repeats the search."""

import shlex
from pathlib import Path
from typing import Any

from ...data.dataset import Dataset
from ...data.encoding.columns import CategoryColumn
from ...data.encoding.labels import listing
from ...data.errors import InputError
from ...data.sources.registry import SOURCES
from ...search.results import Snapshot
from ...search.storage.record import RELEASE
from ...search.strategy.config import load_preset
from ...search.strategy.spec import Spec
from .findings import Findings

_PYTHON_NAMES = {"trials": "n_trials", "members": "n_members", "seed": "random_state"}


def describe_methods(found: Snapshot, findings: Findings) -> dict[str, Any]:
    return {
        "methods": " ".join(_sentences(found, findings)),
        "study": found.name,
        "release": RELEASE,
        "seed": found.spec.seed,
        "data_sha256": found.dataset.fingerprint(),
        "command": _command(found.dataset, found.spec),
    }


def _sentences(found: Snapshot, findings: Findings) -> list[str]:
    dataset, evidence, schema = found.dataset, findings.evidence, found.dataset.schema
    known, sites = evidence.propensity.model == "known", evidence.sites
    model = f"a blend of {len(found.weights)} bags" if len(found.weights) > 1 else "a bag"
    sentences = {
        "Effects were estimated by augmented inverse propensity weighting (AIPW; Robins et al. 1994).": True,
        f"Expected outcomes were the out-of-bag predictions of {model} of neural networks (STARNets), with a "
        "cross-fitted correction by ridge regression and boosted trees.": True,
        "A cross-fitted Bayesian R-learner refined the networks' predictions.": found.spec.blend,
        "The propensity was known from the design.": known,
        "The propensity was cross-fitted by logistic regression and boosted trees.": not known,
        "Outcomes were taken to be missing at random given the arm and the covariates, and rows were also "
        "weighted by the inverse of their cross-fitted chance of having one.": dataset.unobserved is not None,
        "The weights were calibrated by entropy balancing (Hainmueller 2012), and the standard errors "
        "include an allowance for the confounding that the models may have left.": not evidence.by_design,
        "Where overlap was poor, overlap weights were used (Li and Li 2019).": any(
            one.means.estimand == "ATO" for one in findings.answered
        ),
        f"Arms were compared within {listing(sites.covariates if sites else ())}.": bool(
            sites and sites.varies
        ),
        f"Every estimate uses the sampling weights {schema.weight!r}.": dataset.weight is not None,
        "Standard errors come from the influence function"
        + f", clustered by {schema.cluster!r}" * (dataset.cluster is not None)
        + ", with Student's t on Satterthwaite's degrees of freedom.": True,
        "Intervals combine each arm's score interval (Wilson 1927) by the method of variance estimates "
        "recovery (Donner and Zou 2012).": evidence.atom is not None,
        f"The {len(findings.comparisons)} comparisons have simultaneous intervals, by Šidák's "
        "correction.": len(findings.comparisons) > 1,
        "Groups were compared by Wald tests.": bool(findings.comparisons[0].groups),
        "Effect modifiers and curves are best linear projections with HC3 errors (Semenova and Chernozhukov "
        "2017).": bool(findings.comparisons[0].modifiers),
        "Variation in the effect was tested by its calibration slope (Chernozhukov et al. 2017).": True,
        "Sensitivity to hidden confounding is given as robustness values and bounds (Cinelli and Hazlett "
        "2020; Chernozhukov et al. 2022) and as E-values (VanderWeele and Ding 2017).": not known,
        f"The software was STARNet Search {RELEASE}, with the seed {found.spec.seed}.": True,
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def _command(dataset: Dataset, spec: Spec) -> str:
    """For the shell where the rows came from a file or a benchmark, and otherwise for Python."""
    settings = _settings(spec)
    if dataset.input_files:
        source, options = Path(dataset.input_files[0]).name, _columns(dataset)
    elif dataset.source in SOURCES:
        source, options = dataset.source, {"realisation": dataset.realisation}
    else:
        arguments = ", ".join(
            f"{_PYTHON_NAMES.get(name, name)}={value!r}" for name, value in settings.items()
        )
        given = {
            "cluster": dataset.cluster,
            "sample_weight": dataset.weight,
            "propensity": dataset.propensity,
        }
        vectors = "".join(f", {name}={name}" for name, values in given.items() if values is not None)
        levels = "".join(
            f", {name}={label!r}" for name, label in _levels(dataset).items() if label is not None
        )
        return f"STARNetSearch({arguments}).fit(X, y, treatment=treatment{levels}{vectors})"
    flags = ["--no-pruning"] * (not settings.pop("pruning", True))
    flags += [
        f"--{name.replace('_', '-')}={shlex.quote(_joined(value) if isinstance(value, list) else str(value))}"
        for name, value in (options | settings).items()
        if value not in (None, [])
    ]
    return " ".join(["starnet search", shlex.quote(source), *flags])


def _settings(spec: Spec) -> dict[str, Any]:
    """The preset, and whatever departs from it."""
    try:
        preset = load_preset(spec.name)
    except InputError:
        return {"config": f"{spec.name}.toml", "seed": spec.seed}

    def options(one: Spec) -> dict[str, Any]:
        plain = {name: getattr(one, name, None) for name in ("members", "sampler", "objective")}
        stops = bool(one.pruning or one.race)
        return plain | {
            "trials": one.budget.get("trials"),
            "steps": one.training.get("steps"),
            "pruning": stops,
        }

    usual = options(preset)
    changed = {name: value for name, value in options(spec).items() if value != usual[name]}
    return {"preset": spec.name, **changed, "seed": spec.seed}


def _levels(dataset: Dataset) -> dict[str, str | None]:
    schema = dataset.schema
    return {
        "control": schema.arms[0],
        "treated": schema.arms[1] if dataset.n_arms == 2 else None,
        "event": None if schema.event == "1" else schema.event,
    }


def _columns(dataset: Dataset) -> dict[str, Any]:
    schema = dataset.schema
    coded = [
        column.name
        for column in schema.encoder.columns
        if isinstance(column, CategoryColumn) and any(level[:1].isdigit() for level in column.levels)
    ]
    return {
        "treatment": schema.treatment,
        "outcome": schema.outcome,
        "covariates": schema.covariates,
        "categorical": coded,
        **_levels(dataset),
        "cluster": schema.cluster,
        "weights": schema.weight,
        "propensity": None if dataset.propensity is None else "COLUMN",  # format 1 did not keep its name
        **dataset.input_options,
        "missing": list(schema.encoder.missing),
    }


def _joined(names: list[str]) -> str:
    quoted = ('"' + name.replace('"', '""') + '"' if {",", '"'} & set(name) else name for name in names)
    return ",".join(quoted)

"""From a file and the user's choice of columns to a `Dataset`."""

import csv
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import pandas as pd

from ..dataset import Dataset
from ..encoding.columns import CategoryColumn
from ..encoding.labels import label_key, listing
from ..encoding.value_labels import ValueLabels, as_codes, as_labels, spelt_like
from ..errors import DataWarning, InputError
from ..prepare import holdout, prepare
from ..schema import Schema
from .files import PathLike
from .labelled import default_control, labelled_outcome, level_name, outlying_labels
from .tables import TableFile


@dataclass(frozen=True)
class TableChoice:
    """The part that each column plays. `covariates` is a list of names, or `["all"]`."""

    treatment: str | None = None
    outcome: str | None = None
    covariates: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    cluster: str | None = None
    control: str | None = None
    treated: str | None = None
    event: str | None = None
    propensity: str | None = None  # a number or a column; or one for each arm, as `A,B,C` or `ARM=A,ARM=B`
    weights: str | None = None
    accept: Sequence[str] = ()
    test: PathLike | None = None
    true_effect: str | None = None


def load_table(path: PathLike, choice: TableChoice, **reading: Any) -> Dataset:
    """Read, check and encode a file. `reading` holds the options of `TableFile`."""
    wanted = [name for name in (choice.treatment, choice.outcome, *choice.covariates) if name]
    table = TableFile(path, wanted, **reading)
    roles = _role_columns(table, choice)
    chances = parse_chances(table, choice.propensity, table.value_labels(roles["treatment"]))
    chance_columns = [chance for _, chance in chances if isinstance(chance, str)]
    reserved = dict.fromkeys(chance_columns, "propensity") | {name: role for role, name in roles.items()}
    covariates = _covariates(table, choice, reserved)
    categorical = [name for name in table.resolve(choice.categorical) if name in covariates]
    labels = [roles[role] for role in ("treatment", "cluster") if role in roles]
    if choice.event is not None:
        labels.append(roles["outcome"])
    frame = table.read([*covariates, *roles.values(), *chance_columns], as_text=[*labels, *categorical])
    frame, choice, notes = _with_labels(table, frame, roles, covariates, choice)
    X = pd.DataFrame(
        {name: frame[name].astype("category") if name in categorical else frame[name] for name in covariates},
        copy=False,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # `Dataset.describe` repeats them
        dataset = prepare(
            X,
            frame[roles["outcome"]],
            frame[roles["treatment"]],
            cluster=frame.get(roles.get("cluster")),
            control=choice.control,
            treated=choice.treated,
            event=choice.event,
            propensity=chances_in(chances, frame),
            sample_weight=frame.get(roles.get("weights")),
            accept=choice.accept,
            source=table.path.name,
        )
    files = [Path(file) for file in (path, choice.test) if file is not None]
    options = reading | {"propensity": choice.propensity, "accept": choice.accept}
    options |= {"test": choice.test and Path(choice.test).name, "true_effect": choice.true_effect}
    dataset = replace(
        _remembering(table, dataset, list(frame)),
        # As typed too, for a folder that is moved.
        input_files=tuple(dict.fromkeys(map(str, [*(file.resolve() for file in files), *files]))),
        input_options={name: value for name, value in options.items() if value},
        notes=(*dataset.notes, *notes),
    )
    if choice.test is None or choice.true_effect is None:
        return dataset
    test = TableFile(choice.test, [choice.true_effect, *covariates], **reading)
    rows = read_covariates(test, dataset.schema, numbers=[choice.true_effect])
    return replace(dataset, test=holdout(dataset.schema, (rows, rows[test.resolve([choice.true_effect])[0]])))


def read_covariates(
    table: TableFile, schema: Schema, numbers: Sequence[str] = (), text: Sequence[str] = ()
) -> pd.DataFrame:
    """The columns that a trained model needs, each read as the kind it was in training, and any others."""
    encoder = schema.encoder
    levels = {column.name: column.levels for column in encoder.columns if isinstance(column, CategoryColumn)}
    wanted = [*schema.covariates, *numbers, *text]
    own = dict(zip(wanted, table.resolve(wanted), strict=True))
    usual = {own[name]: encoder.notation(name) for name in own}
    frame = table.read(wanted, as_text=[*levels, *text], usual=usual)
    levels[schema.treatment] = list(schema.arms)
    if schema.binary:
        levels[schema.outcome] = [level for level in (schema.event, schema.non_event) if level]
    for name in levels.keys() & own.keys():
        if labels := table.value_labels(own[name]):
            frame[own[name]] = spelt_like(frame[own[name]], labels, levels[name])
    return frame


def _with_labels(
    table: TableFile, frame: pd.DataFrame, roles: dict[str, str], covariates: list[str], choice: TableChoice
) -> tuple[pd.DataFrame, TableChoice, list[str]]:
    """The columns and the choice of levels, with labels in place of the codes that are not numbers."""
    notes, categorical = [], table.resolve(choice.categorical)
    for name in frame.columns:
        if not (labels := table.value_labels(name)):
            continue
        codes, all_labelled = as_codes(frame[name], labels, ()), frame[name].dtype == "category"
        if name == roles["treatment"]:
            control = level_name(choice.control, labels)
            if control is None and not (choice.treated and codes.nunique() == 2):
                control = default_control(codes, labels)
            choice = replace(choice, control=control, treated=level_name(choice.treated, labels))
            frame[name] = as_labels(codes, labels, ())
        elif name == roles["outcome"]:
            frame[name], event = labelled_outcome(codes, labels, choice.event)
            choice = replace(choice, event=event)
            if all_labelled and codes.nunique() > 2:
                scale = listing(f"{code} = {label}" for code, label in labels.items())
                notes.append(f"Effects are on the codes of {name!r}, which must be a scale: {scale}.")
        elif name in covariates and (name in categorical or all_labelled):
            frame[name] = as_labels(codes, labels, ()).astype("category")
        elif name in covariates and (outlying := outlying_labels(codes, labels)):
            notes.append(
                f"In {name!r}, {listing(outlying)} count as numbers; --missing would leave them out."
            )
    return frame, choice, notes


def _remembering(table: TableFile, dataset: Dataset, names: list[str]) -> Dataset:
    """The dataset with a schema that reads new rows as this file was read."""
    encoder = replace(
        dataset.schema.encoder,
        missing=table.missing,
        notations={**dataset.schema.encoder.notations, **table.notations},
        value_labels={name: labels for name in names if (labels := table.value_labels(name))},
    )
    schema, lost = replace(dataset.schema, encoder=encoder), dataset.unobserved
    return replace(dataset, schema=schema, unobserved=lost and replace(lost, schema=schema))


def _role_columns(table: TableFile, choice: TableChoice) -> dict[str, str]:
    if not (choice.treatment and choice.outcome):
        raise InputError(
            f"Name the --treatment and the --outcome. The columns are {listing(table.names, 200)}."
        )
    if (choice.test is None) != (choice.true_effect is None):
        raise InputError("--test FILE and --true-effect COLUMN go together.")
    named = {"treatment": choice.treatment, "outcome": choice.outcome}
    named |= {role: name for role in ("cluster", "weights") if (name := getattr(choice, role))}
    roles = dict(zip(named, table.resolve(list(named.values())), strict=True))
    if len(set(roles.values())) < len(roles):
        raise InputError(f"The {' and '.join(roles)} must be different columns.")
    return roles


def _covariates(table: TableFile, choice: TableChoice, reserved: dict[str, str]) -> list[str]:
    if choice.true_effect:
        reserved = reserved | {
            n: "true effect" for n in table.names if label_key(n) == label_key(choice.true_effect)
        }
    free = [name for name in table.names if name not in reserved and not name.startswith("Unnamed: ")]
    if not choice.covariates:
        raise InputError(
            "Name the covariates with --covariates A,B,C, or --covariates all with --exclude. Choose only "
            f"what was measured before the treatment. The other columns are {listing(free, 200)}."
        )
    chosen = free if list(choice.covariates) == ["all"] else table.resolve(choice.covariates)
    excluded = set(table.resolve(choice.exclude))
    chosen = [name for name in dict.fromkeys(chosen) if name not in excluded]
    for name in chosen:
        # A site may be both the cluster and a confounder; a design's chances and weights may be either too.
        if reserved.get(name, "cluster") not in ("cluster", "propensity", "weights"):
            raise InputError(f"{name!r} is the {reserved[name]}, so it cannot also be a covariate.")
    if not chosen:
        raise InputError("No covariates are left. Name at least one.")
    return chosen


def parse_chances(table: TableFile, text: str | None, labels: ValueLabels) -> list[tuple[str, float | str]]:
    """Each item of --propensity: the arm that it names, if any, and a number or a column."""
    if not text:
        return []
    items = [("", "", text)]
    if text not in table.names:
        items = [item.rpartition("=") for item in next(csv.reader([text], skipinitialspace=True))]
    if len({bool(arm) for arm, _, _ in items}) > 1:
        raise InputError("In --propensity, name the arm of every chance (ARM=P,ARM=P) or of none.")
    return [(level_name(arm, labels) or "", _number_or_column(table, chance)) for arm, _, chance in items]


def _number_or_column(table: TableFile, text: str) -> float | str:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        return table.resolve([text])[0]


def chances_in(chances: list[tuple[str, float | str]], frame: pd.DataFrame) -> Any:
    """The items of --propensity in the form that `prepare` takes."""
    if not chances:
        return None
    names = [arm or str(chance) for arm, chance in chances]
    values = [frame[chance] if isinstance(chance, str) else chance for _, chance in chances]
    if chances[0][0]:
        return dict(zip(names, values, strict=True))
    if len(values) == 1:
        return values[0]
    columns = pd.DataFrame(dict(enumerate(values)), index=frame.index)
    named = all(isinstance(chance, str) for _, chance in chances)  # perhaps after their arms
    return columns.set_axis(names, axis=1) if named else columns.to_numpy()

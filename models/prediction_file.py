"""From a model or policy file and a table on disk, to a table of predictions or to an evaluation."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.encoding.labels import label_key
from ..data.errors import DataWarning, InputError
from ..data.io.files import PathLike
from ..data.io.tables import TableFile
from ..data.io.user_table import TableChoice, chances_in, parse_chances, read_covariates
from ..data.io.writing import check_table_name, write_table
from ..data.schema import Schema
from .estimators import model_from_bytes
from .policy.evaluation import Evaluation
from .policy.policy import Policy

RECOMMENDED = "recommended_arm"
_SLICE_ROWS = 50_000


def load_policy(path: PathLike) -> Policy:
    """The policy that its `save`, or `starnet policy`, wrote."""
    if (policy := Policy.from_bytes(_content(path), str(path))) is None:
        raise InputError(f"{path} is not a policy file, or is cut short. `starnet policy --out` writes one.")
    return policy


def predict_file(
    model_path: PathLike,
    table_path: PathLike,
    out: PathLike,
    *,
    level: float = 0.95,
    keep: Sequence[str] | None = None,
    **reading: Any,
) -> tuple[int, Schema]:
    """Write the predictions beside the `keep` columns, by default all that the model does not use.

    A policy file adds each row's recommended arm.
    """
    check_table_name(out)
    model, policy = _load(model_path)
    schema = model.schema_
    table = _open_table(table_path, schema, reading)
    covariates = table.resolve(schema.covariates)
    others = table.distinct_names(excluding=covariates)
    kept = others if keep is None else table.resolve(keep)
    frame = read_covariates(table, schema, text=[name for name in kept if name not in covariates])
    X = _covariates(frame, table, schema)
    predictions = _predict_in_slices(model, X, level)
    if policy is not None:
        outcomes = predictions.iloc[:, : len(schema.arms)].to_numpy()
        predictions[RECOMMENDED] = policy.arms_for(schema.encoder.encode(X)[0], outcomes)
    copied = frame[kept].rename(columns={name: f"input_{name}" for name in predictions.columns})
    write_table(pd.concat([copied, predictions], axis=1), out, inputs=[model_path, table_path])
    return len(frame), schema


def evaluate_file(
    model_path: PathLike,
    table_path: PathLike,
    choice: TableChoice,
    compare: Sequence[str],
    reading: dict[str, Any],
    **options: Any,
) -> Evaluation:
    """`evaluate` on a table's columns. Those that `choice` does not name are called as in training."""
    model, policy = _load(model_path)
    schema = model.schema_
    table = _open_table(table_path, schema, reading)
    known = {label_key(name) for name in table.names}
    roles = {"treatment": choice.treatment or schema.treatment, "y": choice.outcome or schema.outcome}
    for role, given, trained in (
        ("cluster", choice.cluster, schema.cluster),
        ("sample_weight", choice.weights, schema.weight),
    ):
        if given or (trained and label_key(trained) in known):
            roles[role] = given or trained
    roles = dict(zip(roles, table.resolve(list(roles.values())), strict=True))
    chances = parse_chances(table, choice.propensity, table.value_labels(roles["treatment"]))
    compare = table.resolve(compare)
    labels = [roles[role] for role in ("treatment", "cluster") if role in roles]
    numbers = [*roles.values(), *compare, *(chance for _, chance in chances if isinstance(chance, str))]
    frame = read_covariates(table, schema, numbers, [*labels, roles["y"]] if schema.binary else labels)
    return model.evaluate(
        _covariates(frame, table, schema),
        **{role: frame[name] for role, name in roles.items()},
        propensity=chances_in(chances, frame),
        compare=frame[list(dict.fromkeys(compare))],
        policy=policy,
        **options,
    )


def _content(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the file {path}: {error.strerror}.") from error


def _load(path: PathLike) -> tuple[Any, Policy | None]:
    policy = Policy.from_bytes(content := _content(path), str(path))
    return model_from_bytes(policy.model_bytes if policy else content, str(path)), policy


def _open_table(path: PathLike, schema: Schema, reading: dict[str, Any]) -> TableFile:
    reading = reading | {"missing": (*schema.encoder.missing, *reading.get("missing", ()))}
    return TableFile(path, schema.covariates, **reading)


def _covariates(frame: pd.DataFrame, table: TableFile, schema: Schema) -> pd.DataFrame:
    """Under the names, or in the places, that the model knows."""
    spellings = zip(schema.covariates, table.resolve(schema.covariates), strict=True)
    X = pd.DataFrame({name: frame[own] for name, own in spellings}, copy=False)
    if schema.encoder.by_name:
        return X
    return X.reindex(columns=[f"x{position}" for position in range(schema.encoder.n_inputs)])


def _predict_in_slices(model: Any, X: pd.DataFrame, level: float) -> pd.DataFrame:
    """The table is already in memory; slices keep the features and the network's scratch from joining it."""
    model.schema_.encode(X)  # any error or warning comes once, at the start, and counts every row
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        starts = range(0, len(X), _SLICE_ROWS)
        return pd.concat(
            [model.predict_table(X.iloc[start : start + _SLICE_ROWS], level) for start in starts]
        )

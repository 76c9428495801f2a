"""From a model file and a table on disk to a table of predictions on disk."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..data.errors import DataWarning
from ..data.io.files import PathLike
from ..data.io.tables import TableFile
from ..data.io.user_table import read_covariates
from ..data.io.writing import check_table_name, write_table
from ..data.schema import Schema
from .estimators import load_model

_SLICE_ROWS = 50_000


def predict_file(
    model_path: PathLike,
    table_path: PathLike,
    out: PathLike,
    *,
    level: float = 0.95,
    keep: Sequence[str] | None = None,
    **reading: Any,
) -> tuple[int, Schema]:
    """Write the predictions beside the `keep` columns, by default all that the model does not use."""
    check_table_name(out)
    model = load_model(model_path)
    schema = model.schema_
    reading["missing"] = (*schema.encoder.missing, *reading.get("missing", ()))
    table = TableFile(table_path, schema.covariates, **reading)
    covariates = table.resolve(schema.covariates)
    others = table.distinct_names(excluding=covariates)
    kept = others if keep is None else table.resolve(keep)
    frame = read_covariates(table, schema, text=[name for name in kept if name not in covariates])
    X = pd.DataFrame(
        {name: frame[own] for name, own in zip(schema.covariates, covariates, strict=True)}, copy=False
    )
    if not schema.encoder.by_name:
        X = X.reindex(columns=[f"x{position}" for position in range(schema.encoder.n_inputs)])
    predictions = _predict_in_slices(model, X, level)
    copied = frame[kept].rename(columns={name: f"input_{name}" for name in predictions.columns})
    write_table(pd.concat([copied, predictions], axis=1), out, inputs=[model_path, table_path])
    return len(frame), schema


def _predict_in_slices(model: Any, X: pd.DataFrame, level: float) -> pd.DataFrame:
    """The table is already in memory; slices keep the features and the network's scratch from joining it."""
    model.schema_.encode(X)  # any error or warning comes once, at the start, and counts every row
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        starts = range(0, len(X), _SLICE_ROWS)
        return pd.concat(
            [model.predict_table(X.iloc[start : start + _SLICE_ROWS], level) for start in starts]
        )

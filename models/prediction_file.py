"""From a model file and a table on disk to a table of predictions on disk."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..data.files import PathLike
from ..data.schema import Schema
from ..data.tables import TableFile
from ..data.user_table import read_covariates
from ..data.writing import check_table_name, write_table
from .model_file import load_model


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
    predictions = model.predict_table(X, level)
    copied = frame[kept].rename(columns={name: f"input_{name}" for name in predictions.columns})
    write_table(pd.concat([copied, predictions], axis=1), out, inputs=[model_path, table_path])
    return len(frame), schema

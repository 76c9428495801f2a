"""Writing result tables so that no cell turns into a formula in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from .errors import InputError
from .files import PathLike, replacing

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-][\d.,]+([eE][+-]?\d+)?$"


def check_table_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"Cannot write {path}: use a name that ends in .csv, .tsv or .parquet.")


def write_table(frame: pd.DataFrame, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Write CSV, TSV or Parquet, by the name's ending, never over one of `inputs`."""
    check_table_name(path)
    suffix = Path(path).suffix.lower()
    names = pa.array([str(name) for name in frame.columns])
    columns = [
        pa.array(v.astype("string") if v.dtype in (object, "category") else v) for _, v in frame.items()
    ]
    with replacing(path, inputs) as scratch:
        if suffix == ".parquet":
            pyarrow.parquet.write_table(pa.table(columns, names.to_pylist()), scratch)
        else:
            table = pa.table([_inert(column) for column in columns], _inert(names).to_pylist())
            pyarrow.csv.write_csv(table, scratch, pyarrow.csv.WriteOptions(delimiter=_SEPARATORS[suffix]))


def _inert(cells: pa.Array) -> pa.Array:
    """Text that a spreadsheet would evaluate gets the leading apostrophe that marks it as text."""
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells
    active = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )
    return pc.if_else(active, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)

"""Writing result tables so that no cell turns into a formula in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import xlsxwriter

from ..errors import InputError
from .files import PathLike, replacing

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-][\d.,]+([eE][+-]?\d+)?$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d*[1-9])?$"  # not 007 or 1.10, which may be codes
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def check_table_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (*_SEPARATORS, ".xlsx", ".parquet"):
        raise InputError(f"Cannot write {path}: use a name that ends in .csv, .tsv, .xlsx or .parquet.")


def write_table(frame: pd.DataFrame, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Write CSV, TSV, Excel or Parquet, by the name's ending, never over one of `inputs`."""
    check_table_name(path)
    suffix = Path(path).suffix.lower()
    names = pa.array([str(name) for name in frame.columns])
    columns = [
        pa.array(v.astype("string") if v.dtype in (object, "category") else v) for _, v in frame.items()
    ]
    with replacing(path, inputs) as scratch:
        if suffix == ".parquet":
            pyarrow.parquet.write_table(pa.table(columns, names.to_pylist()), scratch)
        elif suffix == ".xlsx":
            _write_workbook(names, columns, scratch)
        else:
            table = pa.table([_inert(column) for column in columns], _inert(names).to_pylist())
            pyarrow.csv.write_csv(table, scratch, pyarrow.csv.WriteOptions(delimiter=_SEPARATORS[suffix]))


def _write_workbook(names: pa.Array, columns: list[pa.Array], path: Path) -> None:
    if len(columns[0]) > _SHEET_ROWS or len(columns) > _SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Write .csv or .parquet."
        )
    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with xlsxwriter.Workbook(path, options | {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)  # never a formula or a link
        sheet.set_column(0, len(columns) - 1, width=18)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, names.to_pylist(), book.add_format({"bold": True}))
        for row, cells in enumerate(zip(*map(_numbers_if_plain, columns), strict=True), start=1):
            sheet.write_row(row, 0, [cell.as_py() for cell in cells])


def _is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def _numbers_if_plain(cells: pa.Array) -> pa.Array:
    plain = _is_text(cells) and pc.all(pc.match_substring_regex(cells, _PLAIN_NUMBER)).as_py()
    return cells.cast(pa.float64()) if plain else cells


def _inert(cells: pa.Array) -> pa.Array:
    """Text that a spreadsheet would evaluate gets the leading apostrophe that marks it as text."""
    if not _is_text(cells):
        return cells
    active = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER)
    )
    return pc.if_else(active, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)

"""Writing result tables so that no cell turns into a formula in a spreadsheet."""

import io
import tempfile
import traceback
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from ..errors import InputError
from .files import PathLike, replacing

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-][\d.,]+([eE][+-]?\d+)?$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d*[1-9])?$"  # not 007 or 1.10, which may be codes
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767
_WORKBOOK_OPTIONS = {
    "constant_memory": True,
    "use_zip64": True,
    "nan_inf_to_errors": True,
    "remove_timezone": True,
    "default_date_format": "yyyy-mm-dd",
}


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
    for name, cells in zip(names.to_pylist(), columns, strict=True):
        _check_cell_lengths(name, cells)
    # xlsxwriter leaves its files open and its rows in the temporary folder when the disk fills.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".", ignore_cleanup_errors=True) as folder:
        book = xlsxwriter.Workbook(zipped := io.BytesIO(), _WORKBOOK_OPTIONS | {"tmpdir": folder})
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)  # never a formula or a link
        sheet.set_column(0, len(columns) - 1, width=18)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, names.to_pylist(), book.add_format({"bold": True}))
        for row, cells in enumerate(zip(*map(_for_sheet, columns), strict=True), start=1):
            sheet.write_row(row, 0, [cell.as_py() for cell in cells])
        try:
            book.close()
        except FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # closes the archive while its buffer lives
            raise error.args[0] from None
    path.write_bytes(zipped.getbuffer())


def _check_cell_lengths(name: str, cells: pa.Array) -> None:
    row = pc.index(pc.greater(pc.utf8_length(cells), _CELL_LENGTH), True).as_py() if _is_text(cells) else -1
    if row >= 0 or len(name) > _CELL_LENGTH:
        raise InputError(
            f"A workbook's cell holds {_CELL_LENGTH:,} characters, and column {name[:80]!r} has more in "
            f"{f'data row {row + 1:,}' if row >= 0 else 'its name'}. Write .csv or .parquet, or leave the "
            "column out with --keep."
        )


def _is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def _for_sheet(cells: pa.Array) -> pa.Array:
    """Numbers wherever a spreadsheet, which keeps 15 digits, shows them as they are written."""
    if pa.types.is_integer(cells.type):
        cells = cells.cast(pa.string())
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

"""Excel and Parquet files, read like a `DelimitedFile`: names first, chosen columns later."""

import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
import pyarrow.parquet
from python_calamine import CalamineWorkbook

from ..encoding.labels import find_name, listing, tidy
from ..errors import InputError
from ..limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, check_size
from .header import HEADER_SEARCH_ROWS, find_header, header_names

_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._file = pyarrow.parquet.ParquetFile(path)
        self.names = self._file.schema_arrow.names

    def read(self, positions: Sequence[int], as_text: Collection[int]) -> list[pd.Series]:
        check_size(self._file.metadata.num_rows, len(positions))
        return [
            self._file.read([self.names[position]])
            .column(0)
            .to_pandas(integer_object_nulls=position in as_text)
            for position in positions
        ]


class Workbook:
    def __init__(self, path: Path, wanted: Collection[str], sheet: str | None) -> None:
        _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            titles = book.sheet_names
            titles = titles if sheet is None else [titles[find_name(sheet, titles, "sheet")]]
            sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
        heads = {
            title: [[tidy(cell) for cell in row] for row in cells.to_python(nrows=HEADER_SEARCH_ROWS)]
            for title, cells in sheets.items()
        }
        headers = {title: find_header(rows, wanted) for title, rows in heads.items() if rows}
        if not headers:
            raise InputError("it is empty")
        most = max(found for _, (found, *_) in headers.values())
        best = [title for title, (_, (found, *_)) in headers.items() if found == most]
        if len(best) > 1:
            raise InputError(f"the table could be on any of the sheets {listing(best)}. Choose with --sheet")
        self._sheet, self._header = sheets[best[0]], headers[best[0]][0]
        self.names = header_names(heads[best[0]][self._header])

    def read(self, positions: Sequence[int], as_text: Collection[int]) -> list[pd.Series]:
        rows = self._sheet.to_python()[self._header + 1 :]
        return [pd.Series([_cell(row[position]) for row in rows], dtype=object) for position in positions]


def _cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value == "" else value


def _check_workbook_size(path: Path) -> None:
    """A sheet is loaded as a full rectangle, however few of its cells are filled."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        too_large = sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES
        for name in archive.namelist():
            with archive.open(name) as part:
                if corner := _LAST_CELL.search(part.read(4096)):
                    columns = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(corner[1])))
                    too_large |= columns * int(corner[2]) > MAX_WORKBOOK_CELLS
    if too_large:
        raise InputError(
            f"it is past the limit for workbooks ({MAX_WORKBOOK_CELLS:,} cells a sheet, "
            f"{MAX_WORKBOOK_BYTES / 1e9:g} GB unzipped). Save the table as CSV"
        )

"""CSV and TSV files as people save them, read in blocks so that only the chosen columns are held."""

import csv
import io
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from ..encoding.cells import Notation, decimal_marks
from ..encoding.labels import MISSING_LABELS
from ..errors import InputError
from ..limits import check_size
from .header import HEADER_SEARCH_ROWS, find_header, header_names

_HEAD_BYTES = 1 << 21
_BLOCK_BYTES = 1 << 20  # Arrow reads some thirty blocks ahead
_SAMPLE_CELLS = 20_000
_SEPARATORS = (",", ";", "\t", "|")
_UNMARKED = ["utf-8", "windows-1252"]  # tried in this order, unless a byte-order mark says otherwise
_UNUSUAL = "it is not text in a usual encoding. Name its encoding with --encoding, such as utf-16-le"
_EMPTY = pa.array([spelt for word in MISSING_LABELS for spelt in (word, word.upper())])


class DelimitedFile:
    def __init__(self, path: Path, wanted: Collection[str], notation: Notation, encoding: str | None) -> None:
        self.path = path
        with pa.input_stream(path) as stream:
            head = stream.read(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES:
            check_size(
                0, max(head.partition(b"\n")[0].count(mark.encode()) for mark in _SEPARATORS), path.name
            )
            end = max(head.rfind(b"\n"), head.rfind(b"\r"))
            head = head[: end - (end % 2 and head[end - 1] == 0)]  # big-endian UTF-16 starts a byte earlier
        self.encoding = encoding or _encoding_of(head)
        lines = io.StringIO(head.decode(self.encoding).removeprefix("\ufeff"), newline="").readlines()
        if lines and "\0" in lines[0]:
            raise InputError(_UNUSUAL)
        self.separator = max(_SEPARATORS, key=lambda mark: _header_quality(lines, mark, wanted))
        rows, ends = _split(lines, self.separator)
        header, _ = find_header(rows, wanted)
        self.names = header_names(rows[header])
        self._header_lines = ends[header]
        sample = islice(
            (cell for row in csv.reader(lines[ends[header] :], delimiter=self.separator) for cell in row),
            _SAMPLE_CELLS,
        )
        self.notation = replace(
            notation, decimal=notation.decimal or self._decimal_mark(pd.Series(list(sample)))
        )

    def read(self, positions: Sequence[int], as_text: Collection[int]) -> list[pd.Series]:
        capacity = self._count_lines(len(positions))
        columns = self._columns(positions, as_text, capacity)
        # Numbers do not keep their spelling, so a column that turned out to be text is read again.
        if again := [position for position, column in columns.items() if column.was_misjudged]:
            columns |= self._columns(again, again, capacity)
        return [columns[position].series() for position in positions]

    def _columns(
        self, positions: Sequence[int], as_text: Collection[int], capacity: int
    ) -> dict[int, "_Column"]:
        columns = {
            position: _Column(capacity, self.notation.decimal, position in as_text) for position in positions
        }

        def convert(batch: pa.RecordBatch) -> None:
            for column, cells in zip(columns.values(), batch.columns, strict=True):
                column.extend(cells)

        # One block is converted while the next is split. Arrow's own threads lose an error's row number.
        with ThreadPoolExecutor(1) as thread:
            converting = thread.submit(lambda: None)
            for batch in self._batches(positions):
                converting.result()
                converting = thread.submit(convert, batch)
            converting.result()
        return columns

    def _decimal_mark(self, cells: pd.Series) -> str | None:
        marks = decimal_marks(cells)
        if not marks and self.separator == "," and not cells.astype(str).str.contains(r"\d,\d{3}").any():
            return "."
        return marks.pop() if len(marks) == 1 else None

    def _count_lines(self, columns: int) -> int:
        """At least the number of rows, found without holding them, and checked against the limits."""
        lines = -self._header_lines
        with pa.input_stream(self.path) as stream:
            while block := stream.read(_BLOCK_BYTES):
                lines += max(block.count(b"\n"), block.count(b"\r"))
                check_size(lines, columns, self.path.name)
        return lines + 1

    def _batches(self, positions: Sequence[int]) -> pa.RecordBatchReader:
        fields = [str(position) for position in range(len(self.names))]
        return pyarrow.csv.open_csv(
            self.path,
            pyarrow.csv.ReadOptions(
                column_names=fields,
                skip_rows=self._header_lines,
                block_size=_BLOCK_BYTES * min(1 + len(fields) // 200, 16),
                encoding=self.encoding,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=self._uneven_row
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[fields[position] for position in positions],
                column_types=dict.fromkeys(fields, pa.string()),
                strings_can_be_null=True,
                null_values=[""],
            ),
        )

    def _uneven_row(self, row: pyarrow.csv.InvalidRow) -> str:
        """Blank lines and comments are skipped; any other row of the wrong length may have lost a value."""
        text = row.text.strip(f' \t\x1a"{self.separator}')
        return "skip" if not text or text.startswith("#") else "error"


class _Column:
    """Plain numbers go straight into one array. One cell that is not one makes the column text."""

    def __init__(self, capacity: int, decimal: str | None, as_text: bool) -> None:
        self._decimal = decimal
        self._numbers = np.empty(0 if as_text else capacity)
        self._length = 0
        self._text: list[pa.Array] | None = [] if as_text else None

    def extend(self, cells: pa.Array) -> None:
        if self._text is None:
            stop = self._length + len(cells)
            if stop <= len(self._numbers) and (numbers := self._plain_numbers(cells)) is not None:
                self._numbers[self._length : stop] = numbers
                self._length = stop
                return
            self._text, self._numbers = [], np.empty(0)
        if not self.was_misjudged:
            self._text.append(cells)

    @property
    def was_misjudged(self) -> bool:
        return self._text is not None and self._length > 0

    def series(self) -> pd.Series:
        if self._text is None:
            return pd.Series(self._numbers[: self._length], copy=False)
        return pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(self._text, pa.string())))

    def _plain_numbers(self, cells: pa.Array) -> np.ndarray | None:
        if self._decimal != "." and pc.any(pc.match_substring(cells, ".")).as_py():
            return None  # the point may separate thousands, which `interpret` decides
        digits = pc.replace_substring(cells, ",", ".") if self._decimal == "," else cells
        if (empty := pc.is_in(digits, _EMPTY)).true_count:
            digits = pc.if_else(empty, None, digits)
        try:
            return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None


def _encoding_of(head: bytes) -> str:
    encoding = UnicodeDammit(head, user_encodings=_UNMARKED).original_encoding or "utf-8"
    if not encoding.startswith("utf-") and encoding not in _UNMARKED:
        raise InputError(_UNUSUAL)
    return encoding


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of lines read at the end of each."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    for row in islice(reader, HEADER_SEARCH_ROWS):
        rows.append(row)
        ends.append(reader.line_num)
    return rows, ends


def _header_quality(lines: list[str], separator: str, wanted: Collection[str]) -> tuple[int, ...]:
    try:
        return find_header(_split(lines, separator)[0], wanted)[1]
    except csv.Error:  # split at the wrong mark, a wide row is one overlong field
        return (-1,)

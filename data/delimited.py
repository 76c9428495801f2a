"""CSV and TSV files as people save them, read in blocks so that only the chosen columns are held."""

import csv
import io
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .cells import Notation, decimal_marks
from .errors import InputError
from .header import HEADER_SEARCH_ROWS, find_header, header_names
from .limits import check_size

_HEAD_BYTES = 1 << 21
_BLOCK_BYTES = 1 << 22
_SAMPLE_CELLS = 20_000
_SEPARATORS = (",", ";", "\t", "|")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_EMPTY = pa.array(["", "NA", "N/A", "NaN", "nan", "NULL", "null"])


class DelimitedFile:
    def __init__(self, path: Path, wanted: Collection[str], notation: Notation, encoding: str | None) -> None:
        self.path = path
        with pa.input_stream(path) as stream:
            head = stream.read(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES:
            check_size(
                0, max(head.partition(b"\n")[0].count(mark.encode()) for mark in _SEPARATORS), path.name
            )
            head = head[: head.rfind(b"\n")]
        self.encoding = encoding or _encoding_of(head, path)
        lines = io.StringIO(head.decode(self.encoding).removeprefix("\ufeff"), newline="").readlines()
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
        self._check_length(len(positions))
        chunks: list[list[pa.Array]] = [[] for _ in positions]
        for batch in self._batches(positions):
            for position, column, cells in zip(positions, chunks, batch.columns, strict=True):
                column.append(cells if position in as_text else self._try_numbers(cells))
        # Each column's blocks are released as soon as they are joined, so the table is never held twice.
        return [self._joined(chunks.pop(0)) for _ in positions]

    def _decimal_mark(self, cells: pd.Series) -> str | None:
        marks = decimal_marks(cells)
        if not marks and self.separator == "," and not cells.astype(str).str.contains(r"\d,\d{3}").any():
            return "."
        return marks.pop() if len(marks) == 1 else None

    def _check_length(self, columns: int) -> None:
        lines = -self._header_lines
        with pa.input_stream(self.path) as stream:
            while block := stream.read(_BLOCK_BYTES):
                lines += block.count(b"\n") or block.count(b"\r")
                check_size(lines, columns, self.path.name)

    def _batches(self, positions: Sequence[int]) -> pa.RecordBatchReader:
        fields = [str(position) for position in range(len(self.names))]
        return pyarrow.csv.open_csv(
            self.path,
            pyarrow.csv.ReadOptions(
                column_names=fields,
                skip_rows=self._header_lines,
                block_size=_BLOCK_BYTES,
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

    def _try_numbers(self, cells: pa.Array) -> pa.Array:
        """The quick path for plain numbers. Everything else stays text, for `interpret`."""
        unsettled = {".": "", ",": ".", None: "."}[self.notation.decimal]
        if unsettled and pc.any(pc.match_substring(cells, unsettled)).as_py():
            return cells
        digits = pc.replace_substring(cells, ",", ".") if self.notation.decimal == "," else cells
        if (empty := pc.is_in(digits, _EMPTY)).true_count:
            digits = pc.if_else(empty, None, digits)
        try:
            digits[:8].cast(pa.float64())  # a failing cast is slow, and most fail at once
            return digits.cast(pa.float64())
        except pa.ArrowInvalid:
            return cells

    def _joined(self, chunks: list[pa.Array]) -> pd.Series:
        if chunks and all(chunk.type == pa.float64() for chunk in chunks):
            return pa.chunked_array(chunks).to_pandas()
        mark = self.notation.decimal or "."
        text = [
            c if c.type == pa.string() else pc.replace_substring(c.cast(pa.string()), ".", mark)
            for c in chunks
        ]
        return pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(text, pa.string())))


def _encoding_of(head: bytes, path: Path) -> str:
    match = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise InputError(f"{path.name} is not text in a usual encoding. Name its encoding with --encoding.")
    return match.encoding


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

"""Reading a user's table from a file, whatever its format."""

import csv
import struct
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from ..encoding.cells import Notation, blank_out, is_typed, settle
from ..encoding.labels import find_names, label_key
from ..encoding.value_labels import ValueLabels, missing_codes
from ..errors import InputError
from ..limits import check_size
from .delimited import DelimitedFile
from .files import PathLike
from .formats import ParquetFile, Workbook
from .stata import StataFile

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TOTALS = {"total", "totals", "total:", "grand total", "sum"}


class TableFile:
    """A CSV, TSV, Excel, Parquet or Stata file. `wanted` names help to find the header and the sheet."""

    def __init__(
        self,
        path: PathLike,
        wanted: Collection[str] = (),
        *,
        decimal: str | None = None,
        date_order: str | None = None,
        missing: Sequence[str] = (),
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"There is no file {path}.")
        self.missing = tuple(missing)
        self.notations: dict[str, Notation] = {}  # how `read` took the columns that came as text
        self._notation = Notation(decimal, date_order)
        self._file: DelimitedFile | Workbook | ParquetFile | StataFile
        suffix = self.path.suffix.lower()
        with self._explaining():
            if suffix in _WORKBOOKS:
                self._file = Workbook(self.path, wanted, sheet)
            elif suffix in (".parquet", ".pq"):
                self._file = ParquetFile(self.path)
            elif suffix == ".dta":
                self._file = StataFile(self.path)
            else:
                self._file = DelimitedFile(self.path, wanted, self._notation, encoding)
                self._notation = self._file.notation
            check_size(0, len(self.names))

    @property
    def names(self) -> list[str]:
        return self._file.names

    def value_labels(self, name: str) -> ValueLabels:
        """The names of a column's codes, which only Stata files have."""
        return self._file.value_labels.get(name, {}) if isinstance(self._file, StataFile) else {}

    def distinct_names(self, excluding: Collection[str] = ()) -> list[str]:
        """The names that stand for exactly one column."""
        return [name for name, count in Counter(self.names).items() if count == 1 and name not in excluding]

    def resolve(self, wanted: Sequence[str]) -> list[str]:
        """The file's own spelling of each name."""
        try:
            return [self.names[position] for position in find_names(wanted, self.names)]
        except InputError as error:
            raise InputError(f"{self.path.name}: {error}") from None

    def read(
        self,
        columns: Sequence[str] | None = None,
        as_text: Collection[str] = (),
        usual: Mapping[str, Notation] | None = None,
    ) -> pd.DataFrame:
        """The chosen columns, with numbers and dates recognised in all but those kept `as_text`.

        `usual` says how to read a column where neither the file nor an option settles it.
        """
        names = list(dict.fromkeys(self.resolve(self.names if columns is None else columns)))
        text = set(self.resolve(list(as_text)))
        # The first column is always read: it tells a row of totals, or an empty one, from a row of data.
        positions = list(dict.fromkeys([0, *find_names(names, self.names)]))
        with self._explaining():
            series = self._file.read(positions, set(find_names(text, self.names)))
        frame = self._without_layout(pd.DataFrame(dict(zip(positions, series, strict=True)), copy=False))
        if frame.empty:
            raise InputError(f"{self.path.name} has a header but no rows.")
        cells = {self.names[position]: frame[position].rename(self.names[position]) for position in positions}
        notations = {name: (usual or {}).get(name, Notation()) for name in names}
        settled = {name: self._settled(name, cells[name], name in text, notations[name]) for name in names}
        return pd.DataFrame(settled, copy=False)

    def _settled(self, name: str, values: pd.Series, as_text: bool, usual: Notation) -> pd.Series:
        labels = self.value_labels(name)
        values = blank_out(values, missing_codes(labels, self.missing, words=not as_text))
        if as_text:
            return values
        if labels and values.dropna().isin([int(code) for code in labels]).all():
            return values.astype("category")  # a few labels, as on the ends of a scale, leave it a number
        values, notation = settle(values, self._notation.backed_by(usual))
        if notation != Notation():
            self.notations[name] = notation
        return values

    def _without_layout(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Without the empty rows, repeated headers and closing totals of a table laid out for reading."""
        if isinstance(self._file, ParquetFile | StataFile):
            return frame
        empty = pd.Series(True, index=frame.index)
        repeated = empty.copy()
        for position, values in frame.items():
            if empty.any():
                empty &= (
                    values.isna()
                    if is_typed(values)
                    else values.astype("string").fillna("").str.strip() == ""
                )
            if repeated.any() and not self.names[position].startswith("Unnamed: "):
                name = self.names[position]
                repeated &= values.isin([name, int(name)] if name.isdecimal() else [name])
        layout = empty | repeated
        first = frame[0][~layout]
        if len(first) and label_key(first.iloc[-1]) in _TOTALS and first.isin([first.iloc[-1]]).sum() == 1:
            layout[first.index[-1]] = True
        return frame[~layout].reset_index(drop=True) if layout.any() else frame

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (
            OSError,
            ValueError,
            LookupError,
            struct.error,
            csv.Error,
            zipfile.BadZipFile,
            CalamineError,
        ) as error:
            raise InputError(f"Cannot read {self.path.name}: {_cause(error).rstrip('.')}.") from error


def _cause(error: Exception) -> str:
    text = str(error)
    if isinstance(error, UnicodeError) or "invalid UTF8" in text:
        return "part of it is in another encoding. Name that with --encoding, or save the file as UTF-8"
    if isinstance(error, pa.ArrowInvalid) and "Expected" in text:
        return (
            f"{text.removeprefix('CSV parse error: ')}\nCorrect or remove that row; the file may be cut short"
        )
    return text

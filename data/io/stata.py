"""Stata files. A column holds its codes; the value labels only give them names."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from ..encoding.labels import tidy
from ..encoding.value_labels import ValueLabels
from ..limits import check_size


class StataFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with pd.read_stata(path, iterator=True) as reader:
            self.names = list(reader.variable_labels())
            # pandas has no public names for the row count, or for the set of labels that a column uses.
            self._rows, sets = reader._nobs, reader._lbllist
            labels = reader.value_labels()
        self.value_labels: dict[str, ValueLabels] = {
            name: {tidy(code): tidy(label) for code, label in labels[own].items()}
            for name, own in zip(self.names, sets, strict=True)
            if own in labels
        }
        # Stata's `encode` turns the text "2001", "2002" into 1, 2. There the labels are the values.
        self._encoded = {
            name: numbers.set_axis(numbers.index.astype(int))
            for name, labels in self.value_labels.items()
            if (numbers := pd.to_numeric(pd.Series(labels), errors="coerce")).notna().all()
        }
        for name in self._encoded:
            del self.value_labels[name]

    def read(self, positions: Sequence[int], as_text: Collection[int]) -> list[pd.Series]:
        check_size(self._rows, len(self.names))  # rows are stored whole, so every column is read
        names = [self.names[position] for position in positions]
        frame = pd.read_stata(self._path, columns=names, convert_categoricals=False)
        return [
            frame[name].map(self._encoded[name]).fillna(frame[name]) if name in self._encoded else frame[name]
            for name in names
        ]

"""Numbers, settings and tables as the commands print them."""

import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def settings(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={cell(value)}" for name, value in params.items())


def best_trial(number: int, label: str, score: float, params: Mapping[str, Any]) -> str:
    line = f"Best: trial {number}, {label} {score:.4f}, {settings(params)}"
    return textwrap.fill(line, 98, subsequent_indent=" " * 8)


def table(records: Sequence[Mapping[str, Any]]) -> str:
    """Columns that a terminal has no room for follow in further blocks. Piped, a record is one line."""
    import pandas as pd  # `--help` has no need of it

    cells = pd.DataFrame([{name: cell(value) for name, value in record.items()} for record in records])
    cells = cells.fillna(cell(None)).set_index(cells.columns[0])
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    return cells.rename_axis(index=None, columns=cells.index.name).to_string(line_width=width)

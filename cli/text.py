"""Numbers, settings and tables as the commands print them."""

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
    """Aligned columns, never wrapped or cut, so that the output can be piped."""
    names = list(dict.fromkeys(name for record in records for name in record))
    rows = [names, *([cell(record.get(name)) for name in names] for record in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

"""The largest tables accepted. Each check runs before the memory is taken."""

from .errors import InputError

MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 250_000_000
MAX_CATEGORIES = 1_000
MAX_WORKBOOK_CELLS = 20_000_000  # a sheet is held whole, at some fifty bytes a cell
MAX_WORKBOOK_BYTES = 1_000_000_000  # once unzipped


def check_size(rows: int, columns: int, what: str = "The table") -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{what} has more than the limit of {MAX_ROWS:,} rows. Use a sample, or split it.")
    if columns > MAX_COLUMNS:
        raise InputError(f"{what} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Use fewer columns.")
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{what} has {columns:,} columns and at least {rows:,} rows; the limit is {MAX_CELLS:,} cells. "
            "Use fewer columns or a sample of the rows."
        )


def check_categories(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {count:,} different values; the limit is {MAX_CATEGORIES:,} categories. "
            "If it is an identifier or free text, leave it out; otherwise merge it into broader groups."
        )

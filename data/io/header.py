"""Finding a table's header beneath any titles and notes."""

from collections import Counter
from collections.abc import Collection, Sequence

from ..encoding.labels import name_key, tidy, unquoted
from ..errors import InputError

HEADER_SEARCH_ROWS = 50


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, tuple[int, ...]]:
    """The header's position among the first rows, and a score to compare readings by, led by the names found.

    It is the row with most of the wanted names; failing that, the first that is about as full as the data.
    """
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    if not any(filled):
        raise InputError("it is empty")
    keys = {name_key(name) for name in wanted}
    found = [len(keys.intersection(map(name_key, row))) for row in filled]
    usual = Counter(len(row) for row in reversed(filled) if row).most_common(1)[0][0]
    header = max(range(len(rows)), key=lambda i: (len(filled[i]) >= max(1, usual * 0.6), found[i], -i))
    width = min(usual, len(filled[header]))
    return header, (found[header], width > 1, -header, width)


def header_names(cells: Sequence[str]) -> list[str]:
    return [unquoted(tidy(cell)) or f"Unnamed: {position}" for position, cell in enumerate(cells)]

"""Running the parts of a benchmark, each of which yields a table."""

import argparse
from collections.abc import Callable, Iterator

from starnet.studies.paper.plan import markdown_table

Rows = Iterator[list[str]]  # the first is the header


def print_tables(parser: argparse.ArgumentParser, *parts: Callable[[argparse.Namespace], Rows]) -> None:
    """Parse the arguments, with `--only` to choose among the parts, and print each part's table."""
    by_name = {part.__name__: part for part in parts}
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    args = parser.parse_args()
    for name in args.only:
        header, *rows = by_name[name](args)
        print(f"{name}\n\n{markdown_table(header, rows)}\n", flush=True)

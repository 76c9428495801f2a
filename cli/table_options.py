"""The options that say how to read a user's table and what its columns are."""

import argparse
import csv
from dataclasses import fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..data.dataset import Dataset

READING = ("decimal", "date_order", "missing", "encoding", "sheet")


def names(text: str) -> list[str]:
    """A comma-separated list; a name that holds a comma goes in double quotes."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), []) if name.strip()]


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns of your own table").add_argument
    add("--treatment", metavar="COL", help="the column that says which arm a row is in")
    add("--outcome", metavar="COL", help="a numeric or two-level column")
    add("--covariates", type=names, metavar="A,B,C", help="columns measured before the treatment, or 'all'")
    add("--exclude", type=names, metavar="A,B", help="columns to leave out of --covariates all")
    add("--categorical", type=names, metavar="A,B", help="covariates whose numbers are only codes")
    add("--control", metavar="LEVEL", help="the treatment level to compare against")
    add("--treated", metavar="LEVEL", help="one level to compare with it (default: all the others)")
    add("--event", metavar="LEVEL", help="the level of a two-level outcome that counts as 1")
    add("--cluster", metavar="COL", help="rows that share this value belong to one unit, such as a patient")
    add(
        "--propensity",
        metavar="P|COL",
        help="an experiment's known chance of treatment; with several arms, ARM=P,ARM=P,... or ARM=COL,...",
    )
    add("--weights", metavar="COL", help="sampling weights, as in a survey")
    add("--accept", type=names, metavar="A,B", help="columns that a check refused, but you know to be sound")
    add("--test", metavar="FILE", help="test rows whose true effect is known")
    add("--true-effect", metavar="COL", help="the column of --test that holds it")
    add_reading_options(parser)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a file (needed only where it is ambiguous)").add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy"], help="how to read 01/02/2024")
    add("--missing", type=names, metavar="A,B", help="further values that mean 'no value', such as 999")
    add("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in READING if getattr(args, name) is not None}


def given_table_options(args: argparse.Namespace) -> list[str]:
    """The flags in use that only make sense for a file."""
    return [f"--{name.replace('_', '-')}" for name in _column_options(args) | reading_options(args)]


def load_table_dataset(args: argparse.Namespace) -> "Dataset":
    from ..data.io.user_table import TableChoice, load_table

    return load_table(args.source, TableChoice(**_column_options(args)), **reading_options(args))


def _column_options(args: argparse.Namespace) -> dict[str, Any]:
    from ..data.io.user_table import TableChoice

    values = {field.name: getattr(args, field.name) for field in fields(TableChoice)}
    return {name: value for name, value in values.items() if value is not None}

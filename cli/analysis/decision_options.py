"""The options that `policy` and `evaluate` share."""

import argparse

from ..table_options import names


def add_decision_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the decision").add_argument
    add(
        "--cost",
        type=_costs,
        metavar="C|ARM=C,...",
        help="the cost of treating one row, in the outcome's units (default: 0)",
    )
    add(
        "--budget",
        type=float,
        metavar="B",
        help="the most to spend for each row, on average; with no cost, the share of rows to treat at most",
    )
    add("--better", choices=["higher", "lower"], help="which outcome is wanted (default: higher)")
    parser.add_argument("--level", type=float, default=0.95, help="the intervals' level (default: 0.95)")


def decision_options(args: argparse.Namespace) -> dict[str, object]:
    given = {name: getattr(args, name) for name in ("cost", "budget", "better", "level")}
    return {name: value for name, value in given.items() if value is not None}


def _costs(text: str) -> float | dict[str, float]:
    try:
        if "=" not in text:
            return float(text)
        return {arm: float(cost) for arm, _, cost in (item.rpartition("=") for item in names(text))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor ARM=COST,ARM=COST") from None

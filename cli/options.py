"""Options that several commands share."""

import argparse


def add_study_options(parser: argparse.ArgumentParser, several: bool = False) -> None:
    parser.add_argument(
        "--storage", metavar="URL", help="the database (default: $STARNET_STORAGE, then sqlite:///starnet.db)"
    )
    if several:
        parser.add_argument("--study", nargs="+", action="extend", metavar="NAME", help="the studies' names")
    else:
        parser.add_argument("--study", metavar="NAME", help="the study's name")


def add_hardware_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=int, default=-1, metavar="N", help="cores to use in all (default: all)"
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=int,
        default=1,
        metavar="N",
        help="local worker processes, which share the cores (default: 1); 0 only creates the study",
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run the workers on this Dask cluster, as tcp://HOST:8786"
    )
    add_hardware_options(parser)
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="stop then, with the best model so far"
    )


def realisations(text: str) -> range:
    """`8` or `1-100`."""
    first, dash, last = text.partition("-")
    if not first.isdecimal() or (dash and not (last.isdecimal() and int(first) <= int(last))):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number such as 8 nor a range such as 1-100")
    return range(int(first), int(last or first) + 1)

"""The entry point. A command is a module with `add_parser(subparsers)` and `run(args)`."""

import argparse
import importlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from ..data.errors import StarnetError
from . import analysis, service
from .memory_cap import explaining_memory_cap


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_without_passwords(message))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_arguments: object) -> None:  # type: ignore[override]
        from importlib.metadata import version

        print(f"starnet-search {version('starnet-search')}")
        parser.exit()


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each message, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="starnet",
        description="Individual treatment effects from a table, by a search over bagged STARNets.",
        epilog="Try `starnet search demo`, then `starnet correlate`.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for group in (service, analysis):
        for name in group.COMMANDS:
            module = importlib.import_module(f".{name}", group.__name__)
            module.add_parser(subparsers)
            subparsers.choices[name].set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    logger, handler = logging.getLogger("starnet"), _StandardError()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_where, **_more: logger.warning(f"Warning: {message}")
            return args.run(args)
    except BrokenPipeError:  # as in `starnet trials | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    except (StarnetError, OSError) as error:
        print(f"starnet {args.command}: {_without_passwords(str(error))}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"starnet {args.command}: Out of memory. Use fewer rows, columns or workers.", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _without_passwords(message: str) -> str:
    """A database URL typed in the wrong place would be quoted back whole."""
    from ..search.storage.url import strip_password

    return strip_password(message, "***")


def console() -> NoReturn:
    """`main` as a process: SIGTERM stops it as Ctrl-C does, and either ends it at once."""
    received = [signal.SIGINT]

    def interrupt(number: int, _frame: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    # A pipe or file may not be UTF-8, as on Windows. Standard error already does this.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        with explaining_memory_cap():
            sys.exit(main())
    except KeyboardInterrupt:
        sys.stdout.flush()
        print("Stopped.", file=sys.stderr, flush=True)
        os._exit(128 + received[-1])  # without waiting for training threads, or for torch to unload

"""Running studies from a command."""

import argparse
from collections.abc import Sequence

from ..search.pool import run_studies
from ..search.progress import show_progress
from ..search.stored import StoredStudy


def run_with_progress(studies: Sequence[StoredStudy], args: argparse.Namespace) -> int:
    """`run_studies` with the options of `add_worker_options`."""
    with show_progress(studies, args.timeout) as on_progress:
        return run_studies(
            studies,
            workers=args.workers,
            n_jobs=args.jobs,
            device=args.device,
            timeout=args.timeout,
            on_progress=on_progress,
        )

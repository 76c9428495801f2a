"""Running studies from a command."""

import argparse
import sys
from collections.abc import Sequence

from ..search.progress import show_progress
from ..search.storage.record import StudyRecord
from ..search.workers.pool import run_studies


def run_with_progress(studies: Sequence[StudyRecord], args: argparse.Namespace) -> int:
    """`run_studies` with the options of `add_worker_options`."""
    resources = {"workers": args.workers, "n_jobs": args.jobs, "device": args.device, "timeout": args.timeout}
    scheduler = args.scheduler
    try:
        with studies[0].database, show_progress(studies, args.timeout) as on_progress:
            return run_studies(studies, **resources, on_progress=on_progress, scheduler=scheduler)
    except KeyboardInterrupt:
        print("Finished trials are kept, and the same command resumes.", file=sys.stderr)
        raise

"""Running a published experiment by name."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial

from ...data.errors import InputError
from ...data.sources.registry import check_source, load_source
from ...search.storage.catalog import register_study
from ...search.storage.database import Database
from ...search.storage.record import StudyRecord
from ...search.strategy.spec import Spec
from ...search.workers.pool import run_studies
from .figures import figure_five, figure_four, figure_six, figure_three
from .plan import Plan, Result
from .regularisation_bias import regularisation_bias
from .table_one import table_one

EXPERIMENTS = {
    "table1": table_one,
    "figure3": figure_three,
    "figure4": figure_four,
    "figure5": figure_five,
    "figure6": figure_six,
    "regularisation-bias": regularisation_bias,
}


def reproduce(
    name: str,
    plan: Plan | None = None,
    storage: str | None = None,
    train: Callable[[list[StudyRecord]], object] | None = None,
) -> list[Result]:
    """Run an experiment, resuming whatever `storage` holds of it, and return its figures and tables.

    `train` is given the experiment's studies; by default this process trains them to the end.
    """
    if name not in EXPERIMENTS:
        raise InputError(f"There is no experiment called {name!r}. Choose from {', '.join(EXPERIMENTS)}.")
    plan = plan or Plan()
    train_studies = train or partial(run_studies, n_jobs=plan.n_jobs)
    load = lru_cache(maxsize=1)(load_source)  # studies of one realisation follow each other

    with ExitStack() as stack:

        def run(wanted: Sequence[tuple[str, int, Spec]]) -> list[StudyRecord]:
            for source, realisation, _ in wanted:
                check_source(source, realisation)
            database = stack.enter_context(Database(storage, create=True))
            studies = [
                register_study(database, load(source, number), spec) for source, number, spec in wanted
            ]
            train_studies(studies)
            return studies

        return EXPERIMENTS[name](plan, run)

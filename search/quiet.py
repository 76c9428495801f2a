"""Keeping Optuna's set-up messages from the user without changing their logging for good."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from optuna.exceptions import ExperimentalWarning


@contextmanager
def quiet_optuna() -> Iterator[None]:
    # Opening a storage sets the level of alembic's logger as well.
    levels = {logger: logger.level for logger in map(logging.getLogger, ("optuna", "alembic"))}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)

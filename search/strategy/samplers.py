"""Asking one of Optuna's samplers for configurations, in a study that is held in memory.

Nothing of a sampler reaches the database, since some keep their state as a pickle.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import optuna
from optuna.trial import TrialState, create_trial

from ...data.errors import InputError
from ..quiet import quiet_optuna
from ..trial import Entry
from .space import Params, configuration_key
from .spec import OPTUNA_SAMPLERS, Spec

TPE_STARTUP_TRIALS = 6
TPE_BEST, TPE_LATEST = 40, 60  # the trials that TPE models, so that its cost stays flat in long studies
ASKS = 12


class Sampler:
    """Learns of every worker's trials. Its own state, such as that of CMA-ES, lasts as long as it does."""

    def __init__(self, spec: Spec, seed: int) -> None:
        self._spec = spec
        options: dict[str, Any] = {"n_startup_trials": TPE_STARTUP_TRIALS} if spec.sampler == "tpe" else {}
        with quiet_optuna():
            sampler = OPTUNA_SAMPLERS[spec.sampler](**(options | dict(spec.sampler_options)), seed=seed)
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._asked: list[tuple[str, optuna.Trial]] = []  # and not yet told
        self._known: set[str] = set()

    def draws(self, history: Sequence[Entry]) -> Iterator[Params]:
        axes = self._spec.axes
        # A sequence such as QMC's starts again in each worker, and must get past what others took of it.
        for _ in range(ASKS + self._learn(history) * (self._spec.sampler == "qmc")):
            with quiet_optuna():
                trial = self._study.ask(axes.ranked)
            # A rejected proposal stays running, which steers the next one away from it.
            self._asked.append((configuration_key(params := axes.from_ranks(trial.params)), trial))
            yield params

    def _learn(self, history: Sequence[Entry]) -> int:
        """Tell the sampler the values so far. Returns how many trials were not its own."""
        axes, tpe, before = self._spec.axes, self._spec.sampler == "tpe", len(self._known)
        merits = {entry.configuration: entry.merit for entry in history if entry.value is not None}
        for key, trial in self._asked:
            if key in merits:
                with quiet_optuna():
                    self._study.tell(trial, merits[key])
        own = {key for key, _ in self._asked}
        self._asked = [(key, trial) for key, trial in self._asked if key not in merits]
        for entry in _window(history) if tpe else history:
            merit = merits.get(entry.configuration)
            if (
                entry.configuration in self._known
                or entry.configuration in own
                or (merit is None and not tpe)
            ):
                continue
            self._known.add(entry.configuration)
            if (ranks := axes.to_ranks(entry.params)) is not None:
                state = TrialState.RUNNING if merit is None else TrialState.COMPLETE
                self._study.add_trial(
                    create_trial(state=state, value=merit, params=ranks, distributions=axes.ranked)
                )
        others = len(self._known) - before
        self._known |= own
        return others


def check_sampler(spec: Spec) -> None:
    """Refuse wrong options or a missing library now, and not in every worker."""
    if spec.sampler not in OPTUNA_SAMPLERS or (spec.sampler == "tpe" and not spec.sampler_options):
        return
    history: list[Entry] = []
    try:
        sampler = Sampler(spec, seed=0)
        for number in range(12):  # past the random trials with which most begin
            key = configuration_key(next(sampler.draws(history)))
            history.append(Entry(number, key, "COMPLETE", None, score=number / 12))
    except ImportError as error:
        raise InputError(
            f"The sampler {spec.sampler} needs a package. Install it: pip install {error.name}"
        ) from None
    except Exception as error:
        raise InputError(f"The sampler {spec.sampler} cannot be used with these options: {error}") from error


def _window(history: Sequence[Entry]) -> list[Entry]:
    earlier = [entry for entry in history[:-TPE_LATEST] if entry.value is not None]
    return [*sorted(earlier, key=lambda entry: entry.merit)[-TPE_BEST:], *history[-TPE_LATEST:]]

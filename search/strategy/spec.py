"""What a study searches, how it trains and when it stops. A preset is one of these in TOML."""

import dataclasses
import difflib
import inspect
import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

from optuna import samplers

from ...data.errors import InputError
from ...models.settings import MAX_MEMBERS, RACE_STAGES, Settings, whole_number
from .budget import Budget
from .space import MAX_GRID, SETTING_NAMES, Params, Space, configuration_key

MAX_TRIALS = 1_000_000
OBJECTIVES = {"oob_r2": "OOB R²", "r_loss": "R-loss", "dr_loss": "DR loss"}
# Optuna's two exhaustive samplers repeat configurations among workers, so "grid" stands for both.
OPTUNA_SAMPLERS: dict[str, Any] = {
    "tpe": samplers.TPESampler,
    "random": samplers.RandomSampler,
    "gp": samplers.GPSampler,
    "cmaes": samplers.CmaEsSampler,
    "qmc": samplers.QMCSampler,
    "nsgaii": samplers.NSGAIISampler,
    "nsgaiii": samplers.NSGAIIISampler,
}
SAMPLERS = ("grid", "portfolio", *OPTUNA_SAMPLERS)
BUDGET_KEYS = ("trials", "work", "work_per_row", "work_per_cell", "max_work", "max_work_per_row")
ESTIMATORS = ("bagged", "single", "boosted")


@dataclass(frozen=True)
class Spec:
    space: Mapping[str, Any]  # setting -> list of choices, or {low, high, log, step}
    name: str = "custom"
    training: Mapping[str, Any] = field(default_factory=dict)  # settings that every trial shares
    portfolio: Sequence[Params] = ()  # configurations that run first, in order
    sampler: str = "grid"  # what follows the portfolio
    budget: Mapping[str, Any] = field(default_factory=dict)  # trials, or work and how it grows with the table
    pruning: Mapping[str, float] = field(default_factory=dict)  # members trained -> margin
    members: int = 100
    seed: int = 0
    estimator: str = "bagged"
    keep_models: int = 3
    selection_losses: bool = True
    race: Mapping[str, int] = field(default_factory=dict)  # members trained -> trials that go on from there
    blend: bool = False  # answer from a blend of the leading trials, under the final stage
    sampler_options: Mapping[str, Any] = field(default_factory=dict)  # arguments of Optuna's sampler
    objective: str = "oob_r2"  # a trial's value

    def __post_init__(self) -> None:
        object.__setattr__(self, "sampler", _sampler_name(self.sampler))
        self._check_scalars()
        self._check_settings()
        self._check_limits()

    @cached_property
    def axes(self) -> Space:
        return Space(self.space)

    @cached_property
    def first_configurations(self) -> list[Params]:
        """The portfolio without repeats; an axis that an entry leaves out takes its default."""
        defaults = dataclasses.asdict(Settings())
        entries = (
            {
                name: self.axes.member(name, entry.get(name, defaults[name]))
                for name in self.axes.distributions
            }
            for entry in self.portfolio
        )
        return list({configuration_key(params): params for params in entries}.values())

    @cached_property
    def places(self) -> dict[int, int]:
        """The race's stages that come before a bag is whole, in order, with the trials that go on."""
        return dict(
            sorted((int(stage), places) for stage, places in self.race.items() if int(stage) < self.members)
        )

    @property
    def size(self) -> float:
        """How many different configurations the study could try."""
        return len(self.first_configurations) if self.sampler == "portfolio" else self.axes.size

    @property
    def metric(self) -> str:
        return "training_r2" if self.estimator == "single" else self.objective

    def settings(self, params: Params) -> Settings:
        return Settings(**{**self.training, **params})

    def checked(self, params: Params) -> Params:
        """Some settings of a queued trial, in their plain form and without those that every trial shares."""
        check_names(params, SETTING_NAMES, "setting")
        settings, shared, plain = self.settings(params), self.settings({}), {}
        for name in params:
            value = getattr(settings, name)
            if name in self.space or value != getattr(shared, name):
                plain[name] = value if (spelled := self.axes.spelled(name, value)) is None else spelled
        if None in plain.values():
            raise InputError("A queued setting cannot be None. Give a value, or leave it out.")
        self.axes.recorded(plain)
        return plain

    def budget_for(self, rows: int, features: int) -> Budget:
        if "trials" in self.budget:
            return Budget(trials=int(self.budget["trials"]))
        if "work" not in self.budget:
            return Budget()
        per_row = self.budget.get("work_per_row", 0) + self.budget.get("work_per_cell", 0) * features
        work = self.budget["work"] + per_row * rows
        limit = self.budget.get("max_work", math.inf) + self.budget.get("max_work_per_row", 0) * rows
        return Budget(work=float(min(work, limit)))

    def overridden(
        self,
        *,
        trials: int | None = None,
        members: int | None = None,
        steps: int | None = None,
        seed: int | None = None,
        pruning: bool = True,
        sampler: str | None = None,
        objective: str | None = None,
    ) -> Self:
        """A copy with the user's options in place of the preset's. `steps` fixes that axis, if it is one."""
        changes: dict[str, Any] = {"members": members, "seed": seed, "objective": objective}
        if sampler is not None and _sampler_name(sampler) != self.sampler:
            changes |= {"sampler": sampler, "sampler_options": {}}
        if trials is not None:
            changes["budget"] = {"trials": trials}
        if not pruning:
            changes |= {"pruning": {}, "race": {}}
        if steps is not None:
            changes["training"] = {**self.training, "steps": steps}
            changes["space"] = _without("steps", self.space)
            changes["portfolio"] = [_without("steps", entry) for entry in self.portfolio]
        return dataclasses.replace(self, **{k: v for k, v in changes.items() if v is not None})

    def to_json(self) -> str:
        """With every default written out, so that a study keeps its meaning if a default changes."""
        defaults = {k: v for k, v in dataclasses.asdict(Settings()).items() if k not in self.space}
        written = dataclasses.asdict(self) | {"training": defaults | dict(self.training)}
        return json.dumps(written, default=lambda numpy_scalar: numpy_scalar.item())

    def differences(self, other: "Spec") -> list[str]:
        """The parts that keep this spec's trials out of the other's study."""
        ours, theirs = self.identity(), other.identity()
        return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]

    def identity(self) -> dict[str, Any]:
        parts = json.loads(self.to_json())
        training = parts.pop("training")
        return {k: v for k, v in parts.items() if k not in ("name", "budget")} | training

    def _check_scalars(self) -> None:
        for name, kind in [
            ("space", Mapping),
            ("training", Mapping),
            ("budget", Mapping),
            ("pruning", Mapping),
            ("race", Mapping),
            ("sampler_options", Mapping),
        ]:
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"{name} must be a table: [{name}].")
        if not isinstance(self.portfolio, list | tuple) or not all(
            isinstance(e, Mapping) for e in self.portfolio
        ):
            raise InputError("Each configuration of the portfolio must be a table of its own: [[portfolio]].")
        check_names([self.sampler], SAMPLERS, "sampler")
        check_names([self.estimator], ESTIMATORS, "estimator")
        check_names([self.objective], OBJECTIVES, "objective")
        self._check_sampler_options()
        if self.objective != "oob_r2" and (
            self.pruning or self.estimator == "single" or not self.selection_losses
        ):
            raise InputError(
                f'objective = "{self.objective}" needs a bagged or boosted estimator with selection_losses, '
                "and [race] in place of [pruning], whose margins are in R²."
            )
        if (self.race or self.blend) and (self.estimator != "bagged" or not self.keep_models):
            raise InputError('[race] and blend need estimator = "bagged", and keep_models above 0.')
        if self.race and self.pruning:
            raise InputError("[race] and [pruning] both stop trials early. Keep one of them.")
        whole_number("members", self.members, 1, MAX_MEMBERS)
        whole_number("seed", self.seed, 0, 2**32 - 1)
        whole_number("keep_models", self.keep_models, 0, MAX_TRIALS)

    def _check_sampler_options(self) -> None:
        if not self.sampler_options:
            return
        if self.sampler not in OPTUNA_SAMPLERS:
            raise InputError(f'sampler = "{self.sampler}" takes no [sampler_options].')
        if "seed" in self.sampler_options:
            raise InputError("The sampler takes the study's seed. Move it out of [sampler_options].")
        known = list(inspect.signature(OPTUNA_SAMPLERS[self.sampler]).parameters)
        check_names(self.sampler_options, known, f"option of {self.sampler}")
        if not all(isinstance(value, Real | str | None) for value in self.sampler_options.values()):
            raise InputError(
                "Workers build the sampler from its options, so those must be numbers, flags or text."
            )

    def _check_settings(self) -> None:
        check_names([*self.space, *self.training], SETTING_NAMES, "setting")
        if both := sorted(set(self.space) & set(self.training)):
            raise InputError(f"{both[0]} is under both [space] and [training]. Keep it in one of them.")
        for entry in self.portfolio:
            check_names(entry, self.space, "axis in the space")
        corner = {name: self.axes.extremes(name)[0] for name in self.space}
        sides = [corner | {name: value} for name in self.space for value in self.axes.extremes(name)]
        for params in [corner, *sides, *self.first_configurations]:
            self.settings(params)

    def _check_limits(self) -> None:
        check_names(self.budget, BUDGET_KEYS, "budget")
        for name, value in self.budget.items():
            _check_amount(name, whole_number(name, value, 1, MAX_TRIALS) if name == "trials" else value)
        for members in [*self.pruning, *self.race]:
            if str(members) not in map(str, RACE_STAGES):
                stages = " and ".join(map(str, RACE_STAGES))
                raise InputError(
                    f"[pruning] and [race] go by a number of members, {stages}; not {members!r}."
                )
        for members, margin in self.pruning.items():
            _check_amount(f"The pruning margin at {members} members", margin)
        for members, places in self.race.items():
            whole_number(f"The number of trials that go on from {members} members", places, 1, MAX_TRIALS)
        if self.sampler == "grid" and self.size > MAX_GRID:
            raise InputError(
                f"A grid may have up to {MAX_GRID:,} configurations and no continuous axis. "
                'List fewer values, or set sampler = "tpe".'
            )
        if (
            self.sampler in OPTUNA_SAMPLERS
            and self.size > MAX_GRID
            and not {"trials", "work"} & set(self.budget)
        ):
            raise InputError("A search of this space would never end. Set trials or work under [budget].")
        if self.size == 0:
            raise InputError('sampler = "portfolio" needs at least one [[portfolio]] entry.')


def check_names(given: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in given:
        if name not in list(known):
            close = difflib.get_close_matches(str(name), known, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(known)}."
            raise InputError(f"There is no {kind} called {name!r}. {advice}")


def _sampler_name(name: Any) -> str:
    """ "CmaEsSampler" and "cma-es" are "cmaes"."""
    if not isinstance(name, str):
        raise InputError(
            'Name the sampler, as in sampler="cmaes", so that every worker can build it. '
            "To use a sampler object, pass a `STARNetObjective` to your own `study.optimize`."
        )
    short = name.lower().replace("-", "").removesuffix("sampler")
    return "grid" if short == "bruteforce" else short


def _check_amount(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")


def _without(name: str, mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key != name}

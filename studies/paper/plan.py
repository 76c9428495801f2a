"""What an experiment is asked to run, and what it hands back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from ...data.errors import InputError, StarnetError
from ...data.io.files import PathLike, replacing
from ...search.storage.record import StudyRecord
from ...search.strategy.spec import Spec
from ..export import export

RECIPE_STEPS = {"short": 2000, "paper": 20_000}
RECIPE_TITLES = {"short": "Short schedule", "paper": "The paper's recipe"}

# Creates or resumes a study for each (source, realisation, spec), trains them all and returns them.
RunStudies = Callable[[Sequence[tuple[str, int, Spec]]], list[StudyRecord]]


class NothingFinished(StarnetError):
    def __init__(self) -> None:
        super().__init__(
            "No realisation has all of its trials yet. Run the same command again, or `starnet worker`, "
            "to train them; `starnet status` shows any that failed."
        )


@dataclass(frozen=True)
class Plan:
    """Whatever is left empty is as the experiment has it by default."""

    recipe: str | None = None
    sources: Sequence[str] = ()
    realisations: Sequence[int] = ()
    members: int | None = None
    steps: int | None = None
    seed: int = 0
    n_jobs: int = -1

    def __post_init__(self) -> None:
        if self.recipe not in (None, *RECIPE_STEPS):
            raise InputError(f"The recipe must be short or paper, not {self.recipe!r}.")

    def training(self, default_recipe: str = "short") -> "Training":
        recipe = self.recipe or default_recipe
        return Training(recipe, RECIPE_STEPS[recipe] if self.steps is None else self.steps, self.members)


@dataclass(frozen=True)
class Training:
    recipe: str
    steps: int
    members: int | None

    def __str__(self) -> str:
        members = "" if self.members is None else f", {self.members} members"
        return f"{RECIPE_TITLES[self.recipe]}, {self.steps:,} steps{members}"

    def stamp(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(recipe=self.recipe, steps=self.steps)


@dataclass(frozen=True)
class Result:
    name: str
    figure: go.Figure
    table: pd.DataFrame
    markdown: str = ""

    def write(self, folder: PathLike, formats: Iterable[str] = ("html",)) -> list[Path]:
        """The CSV, the Markdown summary where there is one, and the figure in each of `formats`."""
        stem = Path(folder) / self.name
        paths = [export(self.figure, self.table, f"{stem}.csv")]
        if self.markdown:
            paths.append(Path(f"{stem}.md"))
            with replacing(paths[-1]) as scratch:
                scratch.write_text(self.markdown + "\n", encoding="utf-8")
        return paths + [export(self.figure, self.table, f"{stem}.{kind}") for kind in formats]


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])

"""The data sets that can be searched by name."""

from collections.abc import Callable
from dataclasses import dataclass
from zipfile import BadZipFile

from ..dataset import Dataset
from ..errors import InputError, StarnetError
from . import benchmarks, stand_ins
from .downloads import data_folder
from .split import Split


@dataclass(frozen=True)
class Source:
    title: str
    read: Callable[[int], Split]
    realisations: int  # numbered from 1
    simulated: bool = False


SOURCES = {
    "demo": Source("Demo (simulated)", stand_ins.demo, 100, simulated=True),
    "ihdp": Source("IHDP", benchmarks.ihdp, 100),
    "jobs": Source("JOBS", benchmarks.jobs, 10),
    "twins": Source("TWINS", benchmarks.twins, 10),
    "acic2016": Source("ACIC 2016", benchmarks.acic2016, 5),
    "news": Source("NEWS", benchmarks.news, 50),
    "news-sim": Source("news-sim (simulated, not NEWS)", stand_ins.news_stand_in, 50, simulated=True),
}


def check_source(name: str, realisation: int = 1) -> Source:
    """The source of that name, provided that it has such a realisation."""
    if name not in SOURCES:
        raise InputError(f"There is no source called {name!r}. Choose from {', '.join(SOURCES)}.")
    source = SOURCES[name]
    if realisation not in range(1, source.realisations + 1):
        raise InputError(f"{name} has realisations 1 to {source.realisations}; there is no {realisation!r}.")
    return source


def load_source(name: str, realisation: int = 1) -> Dataset:
    """One realisation's encoded training rows, with its test rows and their truth in `.test`."""
    source = check_source(name, realisation)
    try:
        split = source.read(int(realisation))
    except StarnetError:
        raise
    except (OSError, EOFError, BadZipFile, LookupError, ValueError) as error:
        raise InputError(
            f"The files in {data_folder() / name} are not {source.title} as published ({error}). "
            "Replace them with fresh copies."
        ) from error
    return split.encode(name, int(realisation), source.simulated)

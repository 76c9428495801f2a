"""Finding a benchmark's files: in `STARNET_DATA` if that is set, else in the user's cache."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch

from ..errors import InputError

DATA_VARIABLE = "STARNET_DATA"
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class PublicFile:
    folder: str
    url: str
    sha256: str | None = None  # None where no checksum is published

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def data_folder() -> Path:
    return Path(os.environ.get(DATA_VARIABLE) or pooch.os_cache("starnet")).expanduser()


def locate(file: PublicFile) -> Path:
    """The file's local path. Only the cache is downloaded into, and only downloads are checksummed."""
    path = data_folder() / file.folder / file.name
    if path.is_file():
        return path
    remedy = f"Fetch {file.url} and save it as {path}"
    if os.environ.get(DATA_VARIABLE):
        raise InputError(
            f"{file.name} is not in {DATA_VARIABLE}. {remedy}, or unset {DATA_VARIABLE} to download it."
        )
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    try:
        pooch.retrieve(file.url, file.sha256, fname=file.name, path=path.parent, downloader=downloader)
    except OSError as error:  # the errors of requests are OSErrors
        raise InputError(f"Could not download {file.name} ({type(error).__name__}). {remedy}.") from error
    except ValueError as error:
        raise InputError(f"The download of {file.name} failed its checksum. {remedy}.") from error
    return path

"""Storage URLs: which are accepted, and how to show one without its password."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ...data.errors import InputError

DEFAULT_STORAGE = "sqlite:///starnet.db"
_FORMS = "Use sqlite:///FILE.db or postgresql://USER:PASSWORD@HOST/DATABASE."
_POSTGRES_SCHEMES = ("postgres", "postgresql", "postgresql+psycopg")


def parse_storage(text: str | None) -> URL:
    """The database that `text` names; by default $STARNET_STORAGE, then starnet.db in this folder."""
    try:
        url = make_url(text or os.environ.get("STARNET_STORAGE") or DEFAULT_STORAGE)
    except (ArgumentError, ValueError):
        # Neither the text nor the parser's message is repeated: they may hold a password.
        raise InputError(f"The storage is not a database URL. {_FORMS}") from None
    if url.drivername == "sqlite":
        if url.host or url.database in (None, "", ":memory:"):
            raise InputError("A SQLite URL has three slashes and then a file: sqlite:///FILE.db.")
        return url.set(database=str(Path(str(url.database)).expanduser().resolve()))
    if url.drivername not in _POSTGRES_SCHEMES:
        raise InputError(f"Storage of the kind {url.drivername!r} is not supported. {_FORMS}")
    if "@" in f"{url.host}{url.database}":
        raise InputError("The storage URL has more than one @. Write an @ in the password as %40.")
    return url.set(drivername="postgresql+psycopg")


def sqlite_storage(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def display(url: URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    return url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)


def without_password(message: str, url: URL) -> str:
    for password in filter(None, [url.password, *url.normalized_query.get("password", ())]):
        message = message.replace(password, "***")
    return message


def strip_password(text: str, mask: str = "") -> str:
    """The text with no password left in any URL, however malformed that is; a `mask` shows where one was."""
    text = re.sub(r"(://[^:/\s]*):\S+(?=@)", rf"\1:{mask}" if mask else r"\1", text)
    return re.sub(r"(?<=password=)[^&\s]+", mask, text)

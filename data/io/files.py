"""Writing output files without losing what was there."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError

PathLike = str | os.PathLike[str]


def check_not_input(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """`inputs` is not consumed unless there is a file to lose."""
    if Path(path).exists() and any(Path(file).exists() and Path(path).samefile(file) for file in inputs):
        raise InputError(f"{path} is an input and would be overwritten. Choose another output name.")


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a scratch path that takes `path`'s place, and its mode, once the block ends without an error."""
    target = Path(path).resolve()
    check_not_input(path, inputs)
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file. Name a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        scratch.touch(0o600 if target.exists() else 0o666)  # private until it gets the old file's mode
        yield scratch
        if target.exists():
            with suppress(PermissionError, AttributeError):  # not our group, or Windows
                os.chown(scratch, -1, target.stat().st_gid)
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)

"""Reading a spec from a preset or from the user's TOML file."""

import dataclasses
import tomllib
from pathlib import Path

from ...data.errors import InputError
from ...data.io.files import PathLike
from .spec import Spec, check_names

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.with_name("presets").glob("*.toml"))}


def load_preset(name: str) -> Spec:
    check_names([name], PRESETS, "preset")
    return load_config(PRESETS[name])


def load_config(path: PathLike) -> Spec:
    try:
        content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        check_names(content, [field.name for field in dataclasses.fields(Spec)], "option")
        return Spec(**{"name": Path(path).stem, "space": {}, **content})
    except (InputError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}") from None

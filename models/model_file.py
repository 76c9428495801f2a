"""The model file: safetensors, with no pickle.

Its entry `starnet` is UTF-8 JSON with `format_version`, `estimator`, `parameters`, `schema`, `oob_score`,
`sketch` and `model`, which is a fitted model's `kind` and what its `describe` gives. Each array in it is
replaced by {"array": NAME}, the name of another entry. `sha256` is the checksum of all the others.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import safetensors.numpy

from ..data.errors import InputError
from ..data.schema import Schema
from ..data.versions import pending
from .ensembles.bag import Bag
from .ensembles.blend import Blend
from .ensembles.boosting import Boosted
from .ensembles.fitted import Fit, FittedModel
from .ensembles.tempered import TemperedBag
from .sketch import RowSketch

Arrays = dict[str, np.ndarray]

_HEADER, _CHECKSUM = "starnet", "sha256"
_KINDS: dict[str, type[FittedModel]] = {
    Bag.kind: Bag,
    Blend.kind: Blend,
    Boosted.kind: Boosted,
    TemperedBag.kind: TemperedBag,
}


def _describe_format_1(header: dict[str, Any], arrays: Arrays) -> None:
    """Format 1 named its arrays PART.NAME, with the settings and any tempering in the header."""

    def part(prefix: str) -> Arrays:
        return {key.partition(".")[2]: arrays[key] for key in sorted(arrays) if key.startswith(f"{prefix}.")}

    def members(name: str) -> dict[str, Any]:
        moments = [array for key, array in part(name).items() if key.startswith("moments")]
        described = {"scaler": part("scaler"), "weights": part(name), "moments": moments}
        return described | {
            "settings": header["settings"][name],
            "binary": json.loads(header["schema"])["binary"],
        }

    bag: dict[str, Any] = {"members": members("network")}
    if part("weights"):
        header["model"] = {"kind": Boosted.kind, "weights": arrays["weights.values"], **bag}
    else:
        loose = {"members": members("loose")} if part("loose") else None
        header["model"] = {
            "kind": TemperedBag.kind,
            "bag": bag,
            "loose": loose,
            "tempering": header.get("tempering"),
        }


_MIGRATIONS = (_describe_format_1,)
FORMAT_VERSION = len(_MIGRATIONS) + 1


@dataclass(frozen=True)
class ModelFile:
    estimator: str  # the class that fitted it
    parameters: dict[str, Any]  # of that class
    schema: Schema
    fit: Fit  # its out-of-bag outcomes are not written
    sketch: RowSketch | None = None  # of the training rows

    def to_bytes(self) -> bytes:
        arrays: Arrays = {}

        def set_aside(value: np.ndarray | np.generic) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
            return {"array": name}

        header = {
            "format_version": FORMAT_VERSION,
            "estimator": self.estimator,
            "parameters": self.parameters,
            "schema": self.schema.to_json(),
            "oob_score": self.fit.oob_score,
            "sketch": self.sketch and self.sketch.describe(),
            "model": {"kind": self.fit.model.kind, **self.fit.model.describe()},
        }
        text = json.dumps(header, default=set_aside)
        arrays[_HEADER] = np.frombuffer(text.encode(), np.uint8)
        return safetensors.numpy.save(arrays | {_CHECKSUM: _checksum(arrays)})

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> Self:
        try:
            arrays = safetensors.numpy.load(content)
            header = json.loads(
                arrays[_HEADER].tobytes(),
                object_hook=lambda part: arrays[part["array"]] if "array" in part else part,
            )
            version = header["format_version"]
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} is not a STARNet model file, or is cut short. Export or save it again."
            ) from error
        migrations = pending(_MIGRATIONS, version, name)
        if not np.array_equal(arrays.pop(_CHECKSUM, ()), _checksum(arrays)):
            raise InputError(f"{name} is damaged: it is not as it was written. Export or save it again.")
        for migrate in migrations:
            migrate(header, arrays)
        fit = Fit(
            _KINDS[header["model"]["kind"]].from_description(header["model"]), None, header["oob_score"]
        )
        sketch = RowSketch.from_description(header["sketch"]) if header.get("sketch") else None
        return cls(header["estimator"], header["parameters"], Schema.from_json(header["schema"]), fit, sketch)


def _checksum(arrays: Arrays) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)

"""The model file: safetensors, with the settings and the table's description in a JSON entry. No pickle."""

import hashlib
import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
import torch

from .. import models
from ..data.errors import InputError
from ..data.files import PathLike
from ..data.schema import Schema
from .layout import Layout
from .network import Network
from .scaling import Scaler
from .settings import Settings
from .tempering import Tempering

if TYPE_CHECKING:
    from .estimators import BaseSTARNet

FORMAT_VERSION = 1
_HEADER, _CHECKSUM = "starnet", "sha256"
_ESTIMATORS = ("STARNet", "BaggedSTARNet", "BoostedSTARNet")
_LOCAL_PARAMETERS = ("device", "n_jobs")  # these describe the machine, not the model


def model_to_bytes(model: "BaseSTARNet") -> bytes:
    ensemble = model.ensemble_
    header = {
        "format_version": FORMAT_VERSION,
        "estimator": next(kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _ESTIMATORS),
        "parameters": {k: v for k, v in model.get_params().items() if k not in _LOCAL_PARAMETERS},
        "settings": {
            name: asdict(part.settings) for name, part in vars(ensemble).items() if isinstance(part, Network)
        },
        "tempering": ensemble.tempering and asdict(ensemble.tempering),
        "schema": model.schema_.to_json(),
        "oob_score": getattr(model, "oob_score_", None),
    }
    text = json.dumps(header, default=lambda numpy_scalar: numpy_scalar.item())
    arrays = {_HEADER: np.frombuffer(text.encode(), np.uint8)}
    for field in fields(ensemble):
        parts = _arrays_of(getattr(ensemble, field.name))
        arrays |= {f"{field.name}.{name}": np.ascontiguousarray(array) for name, array in parts.items()}
    return safetensors.numpy.save(arrays | {_CHECKSUM: _checksum(arrays)})


def load_model(path: PathLike) -> Any:
    """The fitted estimator that `save` or `starnet export` wrote."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from error
    return model_from_bytes(content, str(path))


def model_from_bytes(content: bytes, name: str = "The stored model") -> Any:
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(arrays[_HEADER].tobytes())
        version = header["format_version"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not a STARNet model file, or is cut short. Export or save it again."
        ) from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}; this release reads {FORMAT_VERSION}. "
            "Upgrade starnet-search."
        )
    if (
        not np.array_equal(arrays.pop(_CHECKSUM, ()), _checksum(arrays))
        or header["estimator"] not in _ESTIMATORS
    ):
        raise InputError(f"{name} is damaged: it is not as it was written. Export or save it again.")
    del arrays[_HEADER]
    return _rebuild(header, arrays)


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def _arrays_of(part: Network | Scaler | Tempering | np.ndarray | None) -> dict[str, np.ndarray]:
    if isinstance(part, Network):
        moments = {f"moments{k}": np.stack(pair) for k, pair in enumerate(part.moments)}
        return part.layout.views(part.flat.numpy()) | moments
    if isinstance(part, Scaler):
        return asdict(part)
    return {"values": part} if isinstance(part, np.ndarray) else {}


def _rebuild(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    model = getattr(models, header["estimator"])(**header["parameters"])
    model.schema_ = Schema.from_json(header["schema"])
    if header["oob_score"] is not None:
        model.oob_score_ = header["oob_score"]
    grouped: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        part, _, name = key.partition(".")
        grouped.setdefault(part, {})[name] = array
    scaler, settings = Scaler(**grouped.pop("scaler")), header["settings"]
    tempering = Tempering(**header["tempering"]) if header.get("tempering") else None
    parts = {
        part: own["values"] if "values" in own else _network(Settings(**settings[part]), model.schema_, own)
        for part, own in grouped.items()
    }
    model.ensemble_ = model.ensemble_type(scaler=scaler, tempering=tempering, **parts)
    return model


def _network(settings: Settings, schema: Schema, arrays: dict[str, np.ndarray]) -> Network:
    layout = Layout(settings, schema.n_features)
    flat = np.zeros((len(arrays["weight0"]), layout.size), np.float32)
    for name, view in layout.views(flat).items():
        view[:] = arrays[name]
    network = Network(settings, schema.n_features, schema.binary, torch.from_numpy(flat))
    for k in range(layout.depth):
        mean, variance = torch.tensor(arrays[f"moments{k}"])
        network.moments.append((mean, variance))
    return network

"""What a model must remember about its table to predict from a raw one and to label its answers."""

import json
import warnings
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .encoder import Encoder
from .errors import DataWarning, InputError


@dataclass(frozen=True)
class Schema:
    encoder: Encoder
    binary: bool
    outcome: str = "outcome"
    treatment: str = "treatment"
    control: str = "0"
    treated: str = "1"
    event: str | None = None  # the level of a binary outcome that counts as 1
    cluster: str | None = None

    @property
    def covariates(self) -> list[str]:
        return self.encoder.names

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.feature_names

    @property
    def n_features(self) -> int:
        return len(self.feature_names)

    @property
    def measure(self) -> str:
        """What an effect is an effect on, in words."""
        return f"the chance that {self.outcome} is {self.event!r}" if self.binary else self.outcome

    @property
    def contrast(self) -> str:
        return f"{self.treatment} {self.treated!r} against {self.control!r} on {self.measure}"

    def encode(self, X: Any) -> np.ndarray:
        """Raw covariates as a float32 matrix, with a `DataWarning` for values that training never saw."""
        features, remarks = self.encoder.encode(X)
        for remark in remarks:
            warnings.warn(remark, DataWarning, stacklevel=3)
        return features

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Schema":
        try:
            fields = json.loads(text)
            return cls(**{**fields, "encoder": Encoder.from_dict(fields["encoder"])})
        except (ValueError, KeyError, TypeError) as error:
            raise InputError("The stored description of the columns is damaged.") from error

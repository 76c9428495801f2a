"""What a model must remember about its table to predict from a raw one and to label its answers."""

import json
import warnings
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from .encoding.cells import read_numbers
from .encoding.encoder import Encoder
from .encoding.labels import codes_among, factorize_labels, find_name, label_key, listing, tidy
from .errors import DataWarning, InputError
from .versions import pending


def _list_arms(fields: dict[str, Any]) -> None:
    fields["arms"] = [fields.pop("control"), fields.pop("treated")]


_MIGRATIONS = (_list_arms,)
_OTHER_SPELLING = {"0": "false", "1": "true", "false": "0", "true": "1"}


@dataclass(frozen=True)
class Schema:
    encoder: Encoder
    binary: bool
    outcome: str = "outcome"
    treatment: str = "treatment"
    arms: tuple[str, ...] = ("0", "1")  # labels by arm number; 0 is the control
    event: str | None = None  # the level of a binary outcome that counts as 1
    non_event: str | None = None  # the other one, where the outcome came as labels
    cluster: str | None = None
    weight: str | None = None  # the column of sampling weights, unless they were all alike
    accepted: tuple[str, ...] = ()  # the columns that the user exempted from screening

    @property
    def covariates(self) -> list[str]:
        return self.encoder.names

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.feature_names

    @property
    def measure(self) -> str:
        """What an effect is an effect on, in words."""
        return f"the chance that {self.outcome} is {self.event!r}" if self.binary else self.outcome

    @property
    def contrast(self) -> str:
        return f"{self.treatment} {listing(self.arms[1:])} against {self.arms[0]!r} on {self.measure}"

    def arm_number(self, arm: object = None) -> int:
        """The number of the arm with that label. With two arms, None is the treated one."""
        if arm is not None:
            return find_name(tidy(arm), self.arms, f"arm of {self.treatment!r} called")
        if len(self.arms) > 2:
            raise InputError(f"There are several arms: {listing(self.arms[1:], 20)}. Name one with arm=.")
        return 1

    def encode(self, X: Any) -> np.ndarray:
        """Raw covariates as a float32 matrix, with a `DataWarning` for values that training never saw."""
        features, remarks = self.encoder.encode(X)
        for remark in remarks:
            warnings.warn(remark, DataWarning, stacklevel=3)
        return features

    def encode_arms(self, treatment: pd.Series) -> np.ndarray:
        """Each row's arm number; -1 where it is missing, and -2 where it is none of `arms`."""
        return codes_among(self.encoder.cleaned(self.treatment, treatment, labels=True), self.arms)

    def encode_outcome(self, outcome: pd.Series) -> np.ndarray:
        """Each row's outcome as in training; NaN where it is missing."""
        outcome = self.encoder.cleaned(self.outcome, outcome, labels=self.binary)
        if not self.binary:
            return read_numbers(outcome, self.encoder.notation(self.outcome))
        # Format 1 did not record the other level, which is then the only other one here.
        others = [
            label
            for label in factorize_labels(outcome, label_key)[1]
            if label_key(label) != label_key(self.event)
        ]
        levels = [self.non_event or next(iter(others), "0"), self.event]
        truths = [_OTHER_SPELLING.get(label_key(level), level) for level in levels]
        codes = np.maximum(codes_among(outcome, levels), codes_among(outcome, truths))
        if (strange := codes < -1).any():
            raise InputError(
                f"Outcome {self.outcome!r} had the levels {listing(levels)} in training, "
                f"but here holds {str(outcome[strange].iloc[0])!r}. Recode it."
            )
        return np.where(codes < 0, np.nan, codes)

    def to_json(self) -> str:
        return json.dumps({"version": len(_MIGRATIONS) + 1, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Schema":
        fields = json.loads(text)
        for migrate in pending(_MIGRATIONS, fields.pop("version", 1), "The description of the columns"):
            migrate(fields)
        fields |= {name: tuple(fields.get(name, ())) for name in ("arms", "accepted")}
        return cls(**fields | {"encoder": Encoder.from_dict(fields["encoder"])})

"""A policy as users hold it, and its file.

The file is safetensors, with no pickle. `policy` is the UTF-8 JSON of `format_version`, `schema` and what
`Policy.to_dict` gives; `model` is the whole model file; `sha256` is the checksum of those two.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy

from ...data.errors import InputError
from ...data.io.files import PathLike, replacing
from ...data.schema import Schema
from ...data.versions import pending
from ..ensembles.fitted import FittedModel
from .allocation import draw
from .estimates import Estimate
from .learning import Recommendation
from .rule import Rule, Valuation

_FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False, eq=False)
class Policy:
    """Whom to treat. `str()` gives the rule and its value in words.

    value : the mean outcome after costs, under "policy", "nobody", "everyone" and the "best single arm".
    gain : how much better the policy is than each of the others.
    shares : the share of the training rows that gets each arm.
    targets : False where targeting did no better than the best single arm, which is then the policy.
    """

    schema: Schema
    recommendation: Recommendation
    model_bytes: bytes = field(repr=False)

    @property
    def value(self) -> pd.DataFrame:
        return self.recommendation.valuation.value

    @property
    def gain(self) -> pd.DataFrame:
        return self.recommendation.valuation.gain

    @property
    def shares(self) -> pd.Series:
        return pd.Series(self.recommendation.shares, self.schema.arms, name="share")

    @property
    def targets(self) -> bool:
        return self.recommendation.targets

    @property
    def rule(self) -> Rule:
        return self.recommendation.rule

    def predict(self, X: Any) -> np.ndarray:
        """Each row's arm, as its label. The rows are one list, which keeps within any budget."""
        return self.arms_for(self.schema.encode(X))

    def arms_for(self, x: np.ndarray, outcomes: np.ndarray | None = None) -> np.ndarray:
        """`predict` for encoded rows, with the model's `outcomes` for them if those are at hand."""
        if outcomes is None and self.rule.tree is None:
            outcomes = self._model.predict(x).outcomes
        assignment = self.rule.assign(self.schema, x, outcomes, np.ones(len(x)))
        # The same list always gets the same lot, yet rows that are looked up singly do not all share one.
        rng = np.random.default_rng(zlib.crc32(np.ascontiguousarray(x).data))
        return np.array(self.schema.arms, dtype=object)[draw(assignment, self.rule.terms, rng)]

    def verdict(self) -> str:
        found = self.recommendation
        simple = f"the best single arm ({found.valuation.simple})"
        if self.targets:
            sure = found.advantage is not None and found.advantage.low > 0
            doubt = "" if sure else " That alone could be chance, but the effect does vary between rows."
            return f"On rows that did not choose it, this rule beats {simple} by {found.advantage}.{doubt}"
        doubt = f": its gain of {found.advantage} could be chance" if found.advantage else ""
        rivals = [repr(self.schema.arms[arm]) for arm in found.rivals]
        close = f" Giving every row {' or '.join(rivals)} may be as good." if rivals else ""
        return f"Targeting does no better than this simple rule on held-out rows{doubt}.{close}"

    def __repr__(self) -> str:
        found = self.recommendation
        shares = ", ".join(f"{label!r} {share:.1%}" for label, share in self.shares.items())
        lines = [f"{self.rule.terms.describe(self.schema)}:", ""]
        lines += [f"    {line}" for line in self.rule.lines(self.schema)]
        lines += ["", self.verdict(), f"Rows by arm: {shares}.", "", str(found.valuation)]
        return "\n".join([*lines, "", f"Intervals are at {100 * found.level:g}%.", *found.notes])

    def to_dict(self) -> dict[str, Any]:
        found = self.recommendation
        return {
            "arms": self.schema.arms,
            "targets": self.targets,
            "text": self.rule.lines(self.schema),
            "rule": self.rule.describe(),
            **found.valuation.describe(),
            "advantage": found.advantage and found.advantage._asdict(),
            "shares": found.shares,
            "level": found.level,
            "notes": found.notes,
        }

    def save(self, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
        """Write the policy with its model, for `load_policy`, `starnet predict` and `starnet evaluate`."""
        header = {"format_version": _FORMAT_VERSION, "schema": self.schema.to_json(), **self.to_dict()}
        parts = {"policy": json.dumps(header).encode(), "model": self.model_bytes}
        parts["sha256"] = _checksum(parts)
        arrays = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
        with replacing(path, inputs) as scratch:
            scratch.write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> Self | None:
        """None where the content is no policy file."""
        try:
            arrays = safetensors.numpy.load(content)
            parts = {part: arrays[part].tobytes() for part in ("policy", "model", "sha256")}
        except (safetensors.SafetensorError, KeyError):
            return None
        if parts["sha256"] != _checksum(parts):
            raise InputError(f"{name} is damaged: it is not as it was written. Save the policy again.")
        header = json.loads(parts["policy"])
        pending((), header["format_version"], name)
        found = Recommendation(
            Rule.from_description(header["rule"]),
            Valuation.from_description(header),
            tuple(header["shares"]),
            header["advantage"] and Estimate(**header["advantage"]),
            header["level"],
            tuple(header["notes"]),
        )
        return cls(Schema.from_json(header["schema"]), found, parts["model"])

    @cached_property
    def _model(self) -> FittedModel:
        from ..model_file import ModelFile  # torch is loaded only to predict

        return ModelFile.from_bytes(self.model_bytes, "The policy's model").fit.model


def _checksum(parts: dict[str, bytes]) -> bytes:
    return hashlib.sha256(parts["policy"] + parts["model"]).digest()

"""Each folder here holds what one format version wrote. They must open for ever, so never rewrite them."""

import gzip
from pathlib import Path

import pandas as pd
import pytest

from starnet.models import load_model, model_file
from starnet.search import open_study, tables
from starnet.studies import write_report

VERSIONS = range(1, max(model_file.FORMAT_VERSION, tables.FORMAT_VERSION) + 1)
pytestmark = pytest.mark.parametrize("folder", [Path(__file__).with_name(str(v)) for v in VERSIONS])


def assert_predicts_as_it_did(model, folder):
    recorded = pd.read_csv(folder / "predictions.csv")
    predicted = model.predict_table(recorded)
    pd.testing.assert_frame_equal(predicted, recorded[predicted.columns], atol=1e-3)


def test_a_model_file_predicts_as_it_did(folder):
    assert_predicts_as_it_did(load_model(folder / "model.starnet"), folder)


def test_a_database_opens_whole(folder, tmp_path):
    (tmp_path / "study.db").write_bytes(gzip.decompress((folder / "study.db.gz").read_bytes()))
    stored = open_study(f"sqlite:///{tmp_path / 'study.db'}", "kept")
    assert len(stored.entries()) == len(stored.study.trials) == 3
    assert stored.dataset().fingerprint() == stored.fingerprint
    assert_predicts_as_it_did(stored.model(), folder)
    assert write_report(stored, tmp_path / "report.html").answer.effect.low > 0

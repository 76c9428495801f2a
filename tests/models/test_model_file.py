import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from starnet.data.errors import InputError
from starnet.models import BaggedSTARNet, STARNet, load_model

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"age": RNG.normal(50, 9, 120), "town": RNG.choice(["Ayr", "Bath", "Cork"], 120)})
TREATED = RNG.random(120) < 0.5
OUTCOME = FRAME.age / 9 + TREATED * (FRAME.town == "Ayr") + RNG.normal(size=120)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.starnet"
    BaggedSTARNet(n_members=4, steps=20).fit(FRAME, OUTCOME, treatment=TREATED).save(path)
    return path


@pytest.mark.parametrize(
    "model",
    [
        STARNet(layers=0, steps=20, recipe="paper"),
        BaggedSTARNet(
            2,
            np.int64(3),
            propensity=True,
            skip=True,
            linear=True,
            head_penalty=1,
            n_members=9,
            jumps=True,
            steps=20,
        ),
    ],
)
def test_a_loaded_model_predicts_the_same(model, tmp_path):
    model.fit(FRAME, OUTCOME, treatment=TREATED).save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_table(FRAME), model.predict_table(FRAME), check_exact=True)
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: b"", "not a STARNet model"),
        (lambda content: b"age,town\n1,Ayr\n", "not a STARNet model"),
        (lambda content: safetensors.numpy.save({"weight": np.ones(3)}), "not a STARNet model"),
        (lambda content: content.replace(b"Bath", b"Bass"), "damaged"),
    ],
)
def test_spoiled_and_foreign_files_are_refused(saved, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_model(saved)


def test_a_later_format_asks_for_an_upgrade(saved):
    arrays = safetensors.numpy.load_file(saved)
    header = json.loads(arrays["starnet"].tobytes()) | {"format_version": 99}
    safetensors.numpy.save_file(
        arrays | {"starnet": np.frombuffer(json.dumps(header).encode(), np.uint8)}, saved
    )
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        load_model(saved)

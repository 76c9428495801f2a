"""What scikit-learn's users expect of an estimator, of the search and of a bag alike."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from starnet.data import InputError
from starnet.models import BaggedSTARNet, load_model
from starnet.search import Spec, STARNetObjective, STARNetSearch, open_study

RNG = np.random.default_rng(0)
X = pd.DataFrame({"one": 1, "age": RNG.normal(size=200), "none": 0, "town": RNG.choice(["Ayr", "Bath"], 200)})
T = RNG.random(200) < 0.5
Y = X.age + T + RNG.normal(size=200)
SMALL = {"n_members": 8, "steps": 20}
SPEC = Spec({"width": [2]}, selection_losses=False)

each_kind = pytest.mark.parametrize(
    "kind",
    [partial(BaggedSTARNet, **SMALL), partial(STARNetSearch, config=SPEC, **SMALL)],
    ids=["bag", "search"],
)


def effects(model):
    return model.fit(X, Y, treatment=T).effect(X).tolist()


@each_kind
def test_numpy_integers_and_no_n_jobs_change_nothing(kind):
    numbers = {"n_members": np.int32(8), "steps": np.int64(20), "random_state": np.uint8(3)}
    expected = effects(kind(random_state=3, n_jobs=None))
    assert effects(kind(**numbers, n_jobs=np.int64(1))) == expected
    with pytest.raises(InputError, match="n_jobs"):
        effects(kind(n_jobs=1.5))


def test_a_stored_search_takes_numpy_numbers(sqlite_url):
    numbers = {"n_trials": np.int64(2), "workers": np.int64(2), "timeout": np.float32(600)}
    search = STARNetSearch(config=Spec({"width": [2, 3, 4]}), storage=sqlite_url, **numbers, **SMALL)
    assert len(search.fit(X, Y, treatment=T).study_.trials) == 2
    assert open_study(sqlite_url).model(np.int64(1)).n_members == 8


@each_kind
def test_none_and_a_random_state_draw_the_seed(kind, tmp_path):
    model = kind(random_state=np.random.RandomState(1))
    twin, first = clone(model), effects(model)
    model.save(tmp_path / "model")
    assert effects(clone(load_model(tmp_path / "model"))) == first  # the file holds the seed that was drawn
    assert effects(twin) == first != effects(model)
    np.random.seed(1)
    assert effects(kind(random_state=None)) == first != effects(kind(random_state=None))


def test_by_default_the_seed_is_that_of_the_config():
    spec = SPEC.overridden(seed=7)
    assert STARNetSearch(config=spec, **SMALL).fit(X, Y, treatment=T).best_estimator_.random_state == 7
    seeds = [
        STARNetObjective(X, Y, treatment=T, config=spec, n_jobs=None, **options).spec.seed
        for options in ({}, {"random_state": None}, {"random_state": None})
    ]
    assert seeds[0] == 7
    assert len(set(seeds)) == 3


@each_kind
def test_the_columns_of_training_are_remembered(kind, tmp_path):
    model = kind()
    assert not hasattr(model, "n_features_in_")
    model.fit(X, Y, treatment=T).save(tmp_path / "model")
    for fitted in (model, load_model(tmp_path / "model")):
        assert (fitted.n_features_in_, fitted.feature_names_in_.tolist()) == (4, list(X))
    assert model.fit(X.to_numpy()[:, 1:], Y, treatment=T).n_features_in_ == 3
    assert not hasattr(model, "feature_names_in_")


def test_predicting_from_a_file_imports_no_numba():
    STARNetSearch(n_trials=1, **SMALL).fit(X, Y, treatment=T).save("model")
    X.to_csv("new.csv", index=False)
    code = """import sys, pandas, starnet.cli.main as cli, starnet.models as models
models.load_model("model").effect_interval(pandas.read_csv("new.csv"))
assert cli.main(["predict", "model", "new.csv", "--out", "effects.csv"]) == 0
print("numba" in sys.modules)"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[-1] == "False"

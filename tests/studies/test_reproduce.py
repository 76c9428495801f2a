import numpy as np
import pandas as pd
import pytest

from starnet.cli.analysis import reproduce as command
from starnet.cli.main import main
from starnet.data.errors import InputError
from starnet.search import open_studies
from starnet.studies import Plan, reproduce
from starnet.studies.paper.demand import ELASTICITY, simulate_demand
from starnet.studies.paper.elasticity import double_machine_learning, fit_elasticities
from starnet.studies.paper.experiments import EXPERIMENTS
from starnet.studies.paper.published import TABLE_ONE
from starnet.studies.paper.table_one import compare
from starnet.studies.paper.widths import VARIANTS, WIDTHS

TINY = "--sources demo --realisation 1 --members 3 --steps 10"


def run(arguments, folder):
    return main([*arguments.split(), "--storage", f"sqlite:///{folder}/paper.db", "--out", str(folder)])


def trial_counts(folder):
    return [len(study.study.trials) for study in open_studies(f"sqlite:///{folder}/paper.db")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    assert run(f"reproduce table1 {TINY}", folder) == 0
    return folder


def test_table_one_has_every_variant_and_says_how_it_was_trained(folder):
    table = pd.read_csv(folder / "table1-short.csv")
    pehe = table[table.metric == "pehe"].groupby("chosen_on").variant.agg(list)
    assert pehe["test"] == VARIANTS
    assert pehe["validation"] == [name for name in VARIANTS if name.startswith(("Bagging", "Boosting"))]
    assert len(pehe["baseline"]) == 2
    assert table["mean"].notna().all()
    assert table.published.isna().all()  # the paper has no figures for this source
    assert table[["recipe", "steps"]].drop_duplicates().to_numpy().tolist() == [["short", 10]]
    for suffix in ("md", "html"):
        text = (folder / f"table1-short.{suffix}").read_text(encoding="utf-8")
        assert "Short schedule, 10 steps, 3 members" in text
        assert "Demo (simulated)" in text


@pytest.mark.parametrize(("name", "rows"), [("figure3", 2 * 6 * len(WIDTHS)), ("figure5", len(WIDTHS))])
def test_the_width_figures_reuse_the_trials_of_table_one(folder, name, rows):
    assert run(f"reproduce {name} {TINY}", folder) == 0
    assert sorted(trial_counts(folder)) == [14, 14, 16]
    assert len(pd.read_csv(folder / f"{name}-short.csv")) == rows


def test_a_worker_can_train_the_studies(tmp_path, capsys):
    assert run(f"reproduce figure5 {TINY} --workers 0", tmp_path) == 0
    assert "starnet worker" in capsys.readouterr().err
    assert trial_counts(tmp_path) == [0]
    assert main(["worker", "--storage", f"sqlite:///{tmp_path}/paper.db"]) == 0
    assert run(f"reproduce figure5 {TINY} --workers 0", tmp_path) == 0
    assert (tmp_path / "figure5-short.html").exists()

    assert run(f"reproduce figure5 {TINY} --realisation 1-2 --workers 0", tmp_path) == 0
    assert set(pd.read_csv(tmp_path / "figure5-short.csv").realisations) == {1}
    assert "1 of 2 realisations" in capsys.readouterr().err


def test_validation_never_looks_at_the_test_metric():
    # Width 4 fits best on average; width 1 has the lowest PEHE, and width 2 the lowest ATE error.
    scores = {1: (0.5, 1.0, 0.3), 2: (0.6, 2.0, 0.1), 4: (0.7, 3.0, 0.2)}
    trials = pd.DataFrame(
        [
            ("demo", k, "Bagging", width, r2, pehe + k, ate)
            for width, (r2, pehe, ate) in scores.items()
            for k in (1, 3)
        ],
        columns=["source", "realisation", "variant", "width", "oob_r2", "pehe", "ate_error"],
    )
    table = compare(trials).query("variant == 'Bagging'").set_index(["chosen_on", "metric"])
    assert table.width.to_dict() == {
        ("test", "ate_error"): 2,
        ("test", "pehe"): 1,
        ("validation", "ate_error"): 4,
        ("validation", "pehe"): 4,
    }
    assert table.loc[("validation", "pehe"), ["mean", "se"]].tolist() == pytest.approx([5, 1])


def test_the_published_table_has_one_figure_for_each_cell():
    assert len(TABLE_ONE.drop_duplicates(["source", "metric", "variant", "chosen_on"])) == 12 * 8
    assert set(TABLE_ONE.variant) == set(VARIANTS)


def test_figure_four_follows_the_papers_recipe_and_stores_nothing(tmp_path):
    [result] = reproduce(
        "figure4", Plan(sources=["demo"], members=4, steps=400), f"sqlite:///{tmp_path}/a.db"
    )
    curves = result.table
    assert (result.name, curves.step.iloc[-1], len(curves)) == ("figure4-paper", 400, 80)
    assert curves.oob_r2.iloc[-1] > curves.oob_r2.iloc[0]
    assert not list(tmp_path.iterdir())


def test_figure_six_shares_its_studies_with_search(tmp_path):
    storage = f"--storage sqlite:///{tmp_path}/paper.db"
    options = "--realisation 8 --members 2 --steps 2"
    assert main(f"search demo --preset paper-fast --trials 5 {options} {storage}".split()) == 0
    assert run(f"reproduce figure6 --sources demo {options} --workers 0", tmp_path) == 0
    assert len(pd.read_csv(tmp_path / "figure6-short.csv")) == 5
    assert trial_counts(tmp_path) == [5]


def test_small_trees_shrink_the_elasticity_and_double_machine_learning_does_not():
    rng = np.random.default_rng(0)
    demands = [simulate_demand(rng) for _ in range(10)]
    fits = pd.DataFrame(fit for demand in demands for fit in fit_elasticities(demand, demands[0]))
    means = fits.groupby("model").mean()
    assert means.elasticity["OLS"] == pytest.approx(ELASTICITY, abs=0.012)
    assert means.elasticity["double ML"] == pytest.approx(means.elasticity["OLS"], abs=0.004)
    assert means.elasticity["50 trees, depth 2"] > 0.9 * means.elasticity["OLS"]
    assert means.training_rmse.idxmin() == "300 trees, depth 6"


def test_double_machine_learning_removes_confounding_by_the_calendar():
    demand = simulate_demand(np.random.default_rng(0))
    weekend_premium = 2 * demand.calendar[:, -1]
    confounded = demand._replace(
        log_price=demand.log_price + weekend_premium,
        log_demand=demand.log_demand + ELASTICITY * weekend_premium,
    )
    assert np.polyfit(confounded.log_price, confounded.log_demand, 1)[0] > 0
    assert double_machine_learning(confounded) == pytest.approx(double_machine_learning(demand), abs=0.005)


def test_strong_l2_biases_the_plug_in_effect_more_than_the_doubly_robust_one():
    trees, networks = reproduce("regularisation-bias", Plan(realisations=[1], members=8, steps=200, n_jobs=1))
    assert len(trees.table) == 5
    weak, strong = networks.table.iloc[[1, -1]].itertuples()
    assert abs(strong.plug_in_bias) > 2 * max(abs(strong.doubly_robust_bias), abs(weak.plug_in_bias))
    assert strong.oob_r2 < weak.oob_r2


@pytest.mark.parametrize(
    ("name", "plan", "message"),
    [
        ("table2", Plan(), "Choose from"),
        ("table1", Plan(sources=["idhp"]), "Choose from"),
        ("table1", Plan(sources=["demo"], realisations=[101]), "1 to 100"),
        ("table1", Plan(sources=["demo"], steps=0), "steps"),
        ("figure4", Plan(realisations=[1, 2]), "one training run"),
        ("figure6", Plan(realisations=[0]), "1 to 100"),
    ],
)
def test_bad_plans_are_refused_before_anything_is_stored(tmp_path, name, plan, message):
    with pytest.raises(InputError, match=message):
        reproduce(name, plan, f"sqlite:///{tmp_path}/paper.db")
    assert not list(tmp_path.iterdir())


def test_the_command_offers_every_experiment():
    assert tuple(EXPERIMENTS) == command.EXPERIMENTS

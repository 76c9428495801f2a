import json

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, cross_val_score

from starnet.data.errors import DataWarning, InputError
from starnet.models.policy.decisions import effect_scorer
from starnet.models.prediction_file import load_policy
from starnet.search import STARNetSearch, open_study
from starnet.studies.decision.summary import decision_summary

CALL = "<b>call</b>"
COSTS = {CALL: 1.5, "letter": 1.0}


def evaluate(model, table, **options):
    return model.evaluate(table, table.bill, treatment=table.contact, **options)


@pytest.mark.parametrize(("depth", "budget"), [(None, None), (None, 0.4), (2, 0.4)])
def test_a_policy_is_worth_what_it_says_and_survives_its_file(
    fitted, customer_tables, true_bills, depth, budget
):
    rule, new = fitted.policy(COSTS, budget, depth, "lower"), customer_tables[1]
    arms, costs = rule.predict(new), np.array([0, *COSTS.values()])
    given = arms[:, None] == np.array(fitted.arms_)
    truth = (given * (true_bills(new).to_numpy() + costs)).sum(axis=1).mean()
    assert rule.targets
    assert ("if age <= " in str(rule)) == bool(depth)
    assert set(arms[new.age > 75]) == {"letter"}
    assert rule.value.loc["policy", "estimate"] == pytest.approx(truth, abs=0.12)
    assert evaluate(fitted, new, policy=rule).value.loc["policy", "estimate"] == pytest.approx(
        truth, abs=0.12
    )
    assert budget is None or 0.35 < (given @ costs).mean() <= budget

    rule.save("rule")
    loaded = load_policy("rule")
    assert str(loaded) == str(rule)
    assert np.array_equal(loaded.predict(new), arms)
    assert rule.predict(new[:0]).shape == (0,)


def test_a_stored_study_answers_alike(fitted, stored):
    assert str(open_study(stored).policy(depth=None)) == str(fitted.policy(depth=None))
    assert CALL not in decision_summary(fitted)


def test_a_damaged_policy_file_is_refused(fitted, tmp_path):
    fitted.policy(depth=None).save(path := tmp_path / "rule")
    content = path.read_bytes()
    path.write_bytes(content.replace(b'"higher"', b'"lower" '))
    with pytest.raises(InputError, match="damaged"):
        load_policy(path)
    path.write_bytes(content[:-9])
    with pytest.raises(InputError, match="cut short"):
        load_policy(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": {"letter": 1}}, "no cost for"),
        ({"cost": {"lettre": 1}}, "Did you mean 'letter'"),
        ({"cost": [1, 2, 3, 4]}, "Got 4 costs"),
        ({"cost": float("nan")}, "finite number"),
        ({"budget": 500}, "share of rows"),
        ({"cost": [1, 2, 3], "budget": 0.5}, "cheapest arm"),
        ({"depth": 4}, "depth is 1 to 3"),
        ({"better": "up"}, "'higher' or 'lower'"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_wrong_terms_are_explained(fitted, options, message):
    with pytest.raises(InputError, match=message):
        fitted.policy(**options)


def test_evaluation_puts_other_scores_beside_the_models(fitted, customer_tables):
    new = customer_tables[1].copy()
    new.loc[:4, "bill"] = np.nan  # the scores must stay with their rows
    compare = {"oldest": new.age, "youngest": -new.age}
    with pytest.warns(DataWarning):
        result = evaluate(fitted, new, arm="letter", better="lower", compare=compare)
    assert list(result.qini.index) == ["model", "oldest", "youngest"]
    assert result.qini["estimate"].tolist() == pytest.approx([1 / 3, 1 / 3, -1 / 3], abs=0.04)
    gaps = result.qini_difference
    assert gaps.loc["oldest", "standard_error"] < result.qini.loc["model", "standard_error"] / 2
    assert gaps.loc["youngest", "low"] > 0.5
    np.testing.assert_allclose(result.calibration["estimate"], [-2.6, -1.8, -1, -0.2, 0.6], atol=0.4)
    assert np.isnan(result.scores[:5]).all()
    assert json.loads(json.dumps(result.to_dict()))["qini"]["model"] == dict(result.qini.loc["model"])


def test_rows_with_no_outcome_still_count(fitted, customer_tables, true_bills):
    new = customer_tables[1]
    lost = new.assign(bill=new.bill.mask((new.age > 50) & (new.index % 4 > 0)))
    with pytest.warns(DataWarning):
        result = evaluate(fitted, lost, arm="letter", better="lower", compare={"oldest": new.age})
    assert result.value.loc["nobody", "estimate"] == pytest.approx(true_bills(new)["none"].mean(), abs=0.15)
    assert result.qini.loc["oldest", "estimate"] == pytest.approx(1 / 3, abs=0.06)


def test_a_later_experiment_may_have_fewer_arms(fitted, customer_tables):
    past, new = (table[table.contact != CALL] for table in customer_tables)
    result = evaluate(fitted, new, better="lower")
    assert result.arm == "letter"
    assert result.qini.loc["model", "low"] > 0.2
    with pytest.raises(InputError, match="were trained on"):
        evaluate(fitted, past)
    with pytest.raises(InputError, match="need every arm"):
        evaluate(fitted, new, policy=fitted.policy(depth=None))


def test_evaluation_refuses_what_would_mislead(fitted, customer_tables):
    past, new = customer_tables
    with pytest.raises(InputError, match="were trained on"):
        evaluate(fitted, past[::7])
    assert evaluate(fitted, past[:300], assume_new=True).rows == 300
    with pytest.raises(InputError, match="is missing in 1 rows"):
        evaluate(fitted, new, compare={"old": new.age.shift()})
    with pytest.raises(InputError, match="the limit is 50"):
        evaluate(fitted, new, compare=dict.fromkeys(range(51), new.age))
    with pytest.raises(InputError, match="is the control"):
        evaluate(fitted, new, arm="none")
    with pytest.raises(InputError, match="its own cost"):
        evaluate(fitted, new, policy=fitted.policy(depth=None), cost=1)


def test_the_score_warns_on_training_rows_and_falls_where_the_effects_are_wrong(fitted, customer_tables):
    past, new = customer_tables
    swapped = new.contact.replace({CALL: "letter", "letter": CALL})
    assert (
        fitted.score(new, new.bill, treatment=new.contact)
        > 0.3
        > 0
        > fitted.score(new, new.bill, treatment=swapped)
    )
    with pytest.warns(DataWarning, match="trained on"):
        fitted.score(past, past.bill, treatment=past.contact)
    with pytest.raises(InputError, match="enable_metadata_routing"):
        fitted.score(new, new.bill)


def test_scikit_learn_routes_the_treatment(customer_tables):
    past = customer_tables[0][:600]
    X, metadata = past[["age"]], {"treatment": past.contact, "control": "none"}
    search = STARNetSearch(n_trials=1, n_members=8, steps=200, n_jobs=1)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(search, X, past.bill, cv=2, params=metadata)
        grid = GridSearchCV(search, {"steps": [200]}, scoring={"r": effect_scorer}, cv=2, refit=False)
        grid.fit(X, past.bill, **metadata)
    assert grid.cv_results_["mean_test_r"][0] == pytest.approx(scores.mean())
    assert np.isfinite(scores).all()

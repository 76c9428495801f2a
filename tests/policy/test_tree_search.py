from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from starnet.data.encoding.encoder import Encoder
from starnet.data.schema import Schema
from starnet.models.policy.allocation import Price, Terms, assign_list, draw
from starnet.models.policy.tree import Branch, leaves, predict_gains, tree_lines
from starnet.models.policy.tree_search import best_tree, bin_columns


def search(X, gains, depth, weights=None, costs=None, budget=None):
    encoder, weights = Encoder.learn(X), np.ones(len(X)) if weights is None else weights
    x, terms = encoder.encode(X)[0], Terms("higher", costs or (0,) * gains.shape[1], budget)
    tree, price = best_tree(
        bin_columns(Schema(encoder, False), x), np.arange(len(X)), gains, weights, depth, terms
    )
    chances = price.assign(predict_gains(tree, encoder, x), terms.spend).chances(gains.shape[1])
    return tree, chances, encoder


def against_control(*gains):
    return np.column_stack([np.zeros(len(gains[0])), *gains])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), arms=st.integers(2, 4), depth=st.integers(1, 2))
def test_the_tree_is_the_best_that_trying_every_one_finds(seed, arms, depth):
    rng, rows = np.random.default_rng(seed), 40
    X = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.integers(0, 5, rows) / 10})
    X["b"], X["c"] = X["b"].mask(rng.random(rows) < 0.2), rng.choice(list("wxyz"), rows)
    gains, weights = against_control(*rng.normal(size=(arms - 1, rows))), rng.uniform(0.2, 3, rows)
    questions = [X[name] <= value for name in "ab" for value in X[name].dropna().unique()]
    questions += [question | X["b"].isna() for question in questions[rows:]] + [X["b"].isna()]
    questions += [X["c"].isin(list(levels)) for levels in ("w", "x", "y", "z", "wx", "wy", "wz")]
    questions = [question.to_numpy() for question in questions]

    def best(rows, depth):
        leaf = ((weights * rows) @ gains).max()
        below = (best(rows & holds, depth - 1) + best(rows & ~holds, depth - 1) for holds in questions)
        return max(leaf, *below) if depth else leaf

    chances = search(X, gains, depth, weights)[1]
    assert weights @ (chances * gains).sum(axis=1) == pytest.approx(best(np.ones(rows, bool), depth))


@cache
def uniform_table(columns=6):
    return pd.DataFrame(np.random.default_rng(0).uniform(0, 100, (4000, columns))).add_prefix("x")


@pytest.mark.parametrize("columns", [6, 130])
def test_no_needless_question_is_asked(columns):
    X = uniform_table(columns)
    tree, _, encoder = search(
        X, against_control(np.where(X.iloc[:, -1] <= 50, 1.0, -1.0)), depth=2 + (columns < 10)
    )
    if columns == 6:
        assert len(leaves(tree)) == 2
    assert tree.split.describe(encoder) == f"x{columns - 1} <= 50"


def test_an_interaction_that_no_single_split_shows_is_found():
    X = uniform_table()
    wanted = (X.x1 <= 50) ^ (X.x4 <= 50)
    assert np.array_equal(search(X, against_control(2.0 * wanted - 1), depth=2)[1][:, 1], wanted)


def test_a_third_level_is_used_where_it_helps():
    X = uniform_table()
    wanted = (X.x0 > 50) & (X.x2 > 30) & (X.x5 <= 50)
    assert np.array_equal(search(X, against_control(2.0 * wanted - 1), depth=3)[1][:, 1], wanted)


def test_the_text_is_in_the_tables_own_terms_and_can_be_followed():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10, 900), unit="D")
    X = pd.DataFrame({"joined": dates, "town": rng.choice(list("abcdefghijkl"), 900)})
    X["dose"] = rng.choice([0.1, 0.3, 0.35, np.nan], 900)
    early, towns = X.joined <= "2024-01-04", X.town.isin(["b", "f", "k"])
    wanted = np.where(towns, early, ~(X.dose > 0.3))
    tree, chances, encoder = search(X, against_control(2.0 * wanted - 1 - 0.9 * towns), 2)
    lines = [
        line.partition("  (")[0] for line in tree_lines(tree, encoder, lambda leaf: str(leaf.gains[1] > 0))
    ]
    assert lines == [
        "if town is 'b' or 'f' or 'k':",
        "    if joined is 2024-01-04 or earlier:",
        "        True",
        "    otherwise:",
        "        False",
        "otherwise:",
        "    if dose <= 0.3, or is missing:",
        "        True",
        "    otherwise:",
        "        False",
    ]
    assert np.array_equal(chances[:, 1], wanted)
    assert not tree.split.holds(encoder, encoder.encode(X.assign(town="new"))[0]).any()


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_budget_is_spent_where_it_buys_most(depth):
    X = uniform_table()
    tree, chances, _ = search(X, against_control(1 + X.x3 / 100), depth, budget=0.2)
    assert isinstance(tree, Branch)
    assert chances[:, 1].mean() == pytest.approx(0.2)
    assert chances[X.x3 < 75, 1].sum() < 0.02 * len(X)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), arms=st.integers(2, 4), budget=st.floats(0, 2), tied=st.booleans())
def test_the_allocation_solves_the_linear_programme(seed, arms, budget, tied):
    rng, rows = np.random.default_rng(seed), 30
    gains, weights = against_control(*rng.normal(0.5, 1, (arms - 1, rows))), rng.uniform(0.2, 3, rows)
    gains, spend = gains.round() if tied else gains, np.r_[0, rng.integers(1, 4, arms - 1)]
    chances = Price.fit(gains, weights, spend, budget).assign(gains, spend).chances(arms)
    limit = {"A_ub": [np.outer(weights, spend).ravel()], "b_ub": [budget * weights.sum()]}
    one_each = {"A_eq": np.kron(np.eye(rows), np.ones(arms)), "b_eq": np.ones(rows)}
    best = -linprog(-(gains * weights[:, None]).ravel(), **limit, **one_each).fun
    assert weights @ (chances * gains).sum(axis=1) == pytest.approx(best, abs=1e-3)
    assert np.average(chances @ spend, weights=weights) <= budget + 1e-9


def test_a_list_keeps_within_the_budget_however_keen_its_rows():
    rng, terms = np.random.default_rng(0), Terms("higher", (0, 1, 3), 0.5)
    price = Price.fit(against_control(*rng.normal(size=(2, 1000))), np.ones(1000), terms.spend, 0.5)
    for rows in (7, 100, 1001):
        keen = against_control(*rng.normal(5, 1, (2, rows)).round())
        spent = terms.spend[draw(assign_list(keen, np.ones(rows), terms, price), terms, rng)].sum()
        assert 0.5 * rows - 3 <= spent <= 0.5 * rows
    assert draw(assign_list(keen[:1], np.ones(1), terms, price), terms, rng)[0] > 0

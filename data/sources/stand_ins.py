"""Simulated sources that need no files: `demo`, and a stand-in for NEWS. The realisation is the seed."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from .split import Split, every_tenth

DEMO_ROWS, DEMO_TEST_ROWS = 500, 500
NEWS_DOCUMENTS, NEWS_WORDS, NEWS_TOPICS = 5000, 3477, 50


def demo(realisation: int) -> Split:
    """A coaching programme that helps the young and the weak most, and that the weak join more often."""
    rng = np.random.default_rng(realisation)
    rows = DEMO_ROWS + DEMO_TEST_ROWS
    age, skill, practice, sleep, commute = rng.standard_normal((5, rows))
    employed = rng.random(rows) < 0.6
    x = pd.DataFrame(
        {
            "age": 40 + 8 * age,
            "skill": 50 + 10 * skill,
            "practice_hours": 6 + 1.5 * practice,
            "sleep_hours": 7 + 0.8 * sleep,
            "commute_minutes": 35 + 8 * commute,
            "employed": employed.astype(int),
        }
    )
    baseline = 50 + 4 * skill + 3 * np.tanh(practice + 0.5 * sleep) + 2 * employed
    effect = 8 * expit(-1.5 * skill - age) + np.logaddexp(0, 2 * practice)
    treated = rng.random(rows) < expit(-0.4 - 0.8 * skill + 0.4 * practice)
    y = baseline + treated * effect + rng.standard_normal(rows)
    return Split.holding_out(np.arange(rows) >= DEMO_ROWS, x, y, treated, effect=effect)


def news_stand_in(realisation: int) -> Split:
    """Word counts from a topic model, of NEWS's size. Its results say nothing about NEWS itself.

    A reader's outcome follows a document's likeness to the average document; the treatment adds its
    likeness to one favoured mix of topics, and documents that gain from it are treated more often.
    """
    rng = np.random.default_rng(realisation)
    popularity = 1 / (np.arange(NEWS_TOPICS) + 2.0)
    topics = rng.dirichlet(6 * popularity / popularity.sum(), NEWS_DOCUMENTS)
    vocabulary = rng.dirichlet(np.full(NEWS_WORDS, 0.02), NEWS_TOPICS)
    lengths = np.ceil(rng.lognormal(5.3, 0.5, NEWS_DOCUMENTS)).astype(int)
    counts = sparse.vstack(
        [
            sparse.csr_array(rng.multinomial(lengths[block], topics[block] @ vocabulary), dtype=np.float32)
            for block in np.array_split(np.arange(NEWS_DOCUMENTS), 10)
        ],
        format="csr",
    )
    favoured = np.zeros(NEWS_TOPICS)
    favoured[rng.choice(np.arange(1, 10), size=2, replace=False)] = 0.8, 0.2
    baseline, effect = (
        2.7 * likeness / likeness.mean() for likeness in (topics @ topics.mean(0), topics @ favoured)
    )
    treated = rng.random(NEWS_DOCUMENTS) < expit((effect - baseline) / 5)
    y = baseline + treated * effect + rng.standard_normal(NEWS_DOCUMENTS)
    return Split.holding_out(every_tenth(NEWS_DOCUMENTS), counts, y, treated, effect=effect)

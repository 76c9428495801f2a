"""Table I of Samothrakis et al., "Grokking-like effects in counterfactual inference", for comparison only."""

import pandas as pd

_COLUMNS = [
    ("ihdp", "ate_error"),
    ("ihdp", "pehe"),
    ("jobs", "att_error"),
    ("jobs", "policy_risk"),
    ("news", "ate_error"),
    ("news", "pehe"),
    ("twins", "ate_error"),
    ("twins", "auc"),
]
# (variant, what chose the width): figures, and the widths that gave them.
_ROWS = {
    ("Linear", "test"): ((0.29, 2.33, 0.07, 0.24, 0.24, 6.62, 0.04, 0.73), (None,) * 8),
    ("STARNet", "test"): ((0.13, 0.36, 0.07, 0.23, 0.20, 2.06, 0.04, 0.73), (1, 1, 1, 32, 16, 64, 4, 1)),
    ("Bagging", "test"): ((0.10, 0.34, 0.03, 0.20, 0.16, 1.70, 0.03, 0.73), (1, 2, 16, 32, 64, 64, 2, 1)),
    ("Boosting", "test"): ((0.12, 0.40, 0.06, 0.15, 0.15, 1.82, 0.01, 0.72), (1, 1, 2, 8, 64, 64, 8, 64)),
    ("Linear + propensity", "test"): ((0.29, 2.33, 0.06, 0.24, 0.29, 6.57, 0.04, 0.73), (None,) * 8),
    ("STARNet + propensity", "test"): (
        (0.18, 0.83, 0.08, 0.23, 0.21, 2.16, 0.03, 0.73),
        (1, 1, 16, 32, 16, 64, 2, 1),
    ),
    ("Bagging + propensity", "test"): (
        (0.14, 0.54, 0.02, 0.20, 0.16, 1.65, 0.02, 0.73),
        (4, 4, 16, 64, 32, 64, 2, 1),
    ),
    ("Boosting + propensity", "test"): (
        (0.14, 0.60, 0.07, 0.12, 0.16, 1.79, 0.01, 0.71),
        (1, 1, 2, 64, 16, 64, 32, 64),
    ),
    ("Bagging", "validation"): ((0.12, 0.50, 0.07, 0.22, 0.16, 1.70, 0.03, 0.73), (2, 2, 2, 2, 64, 64, 2, 2)),
    ("Boosting", "validation"): (
        (0.17, 1.17, 0.06, 0.23, 0.15, 1.82, 0.05, 0.72),
        (64, 64, 2, 2, 64, 64, 64, 64),
    ),
    ("Bagging + propensity", "validation"): (
        (0.14, 0.54, 0.09, 0.30, 0.16, 1.65, 0.02, 0.73),
        (4, 4, 2, 2, 64, 64, 2, 2),
    ),
    ("Boosting + propensity", "validation"): (
        (0.14, 0.62, 0.09, 0.19, 0.18, 1.79, 0.05, 0.71),
        (4, 4, 2, 2, 64, 64, 64, 64),
    ),
}

TABLE_ONE = pd.DataFrame(
    [
        (*column, *row, figure, width)
        for row, (figures, widths) in _ROWS.items()
        for column, figure, width in zip(_COLUMNS, figures, widths, strict=True)
    ],
    columns=["source", "metric", "variant", "chosen_on", "published", "published_width"],
).astype({"published_width": "Int64"})

"""Averages, scores and effect modifiers on NHEFS under made-up sampling weights, beside grf's.

python -m benchmarks.grf_averages

It needs Rscript with grf. grf takes no missing outcomes, so both sides get the rows that have one.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.real_tables import REAL_TABLES
from starnet.search import STARNetSearch
from starnet.studies.paper.plan import markdown_table


def main() -> None:
    X, y, treated = REAL_TABLES["NHEFS"].read()
    weight = (1 + X["sex"]) * X["age"] / 40 * np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    search = STARNetSearch(n_jobs=1).fit(X, y, treatment=treated, sample_weight=weight)
    evidence = search.cross_fit().evidence
    share = evidence.sampling_weights / evidence.sampling_weights.sum()
    rows = {
        "y": y,
        "treated": treated.astype(int),
        "weight": weight,
        "control": evidence.outcomes[:, 0],
        "effect": evidence.outcomes[:, 1] - evidence.outcomes[:, 0],
        "propensity": evidence.propensity.scores[:, 1],
        "debiasing": np.where(treated, 1, -1) * evidence.weighting("ATE", (1, 0)).weights / share,
    }
    with tempfile.TemporaryDirectory() as folder:
        X.to_csv(Path(folder, "x.csv"), index=False)
        pd.DataFrame(rows).to_csv(Path(folder, "rows.csv"), index=False)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        averages, scores, projection = (
            pd.read_csv(Path(folder, f"{name}.csv")).to_numpy()
            for name in ("averages", "scores", "projection")
        )
    ours = {estimand: search.average_effect(estimand) for estimand in ("ATE", "ATT", "ATO")}
    ours |= {f"{estimand}, grf given our nuisances": found for estimand, found in ours.items()}
    ours |= dict(search.effect_modifiers(["age", "sex"]).iterrows())
    lines = [
        [
            name,
            f"{found.estimate:.4f} ± {found.standard_error:.4f}",
            f"{estimate:.4f} ± {error:.4f}",
            f"{abs(found.estimate - estimate) / error:.2f}",
        ]
        for (name, found), (estimate, error) in zip(ours.items(), [*averages, *projection], strict=True)
    ]
    print(markdown_table(["", "STARNet Search", "grf", "gap, in standard errors"], lines))
    gap = np.abs(np.diff(search.doubly_robust_scores()) - scores).max()
    print(f"\nThe scores differ by at most {gap:.1g}.")


if __name__ == "__main__":
    main()

"""The real tables under STARNET_DATA, and the part that each column plays."""

from typing import NamedTuple

import pandas as pd

from starnet.data import TableFile
from starnet.data.sources.downloads import data_folder


class RealTable(NamedTuple):
    file: str
    treatment: str
    outcome: str
    covariates: str
    arms: tuple[object, object] = (0, 1)  # control, treated

    def options(self) -> list[str]:
        """For `starnet search`."""
        flags = ("--treatment", "--outcome", "--covariates", "--control", "--treated")
        values = (self.treatment, self.outcome, self.covariates, *self.arms)
        return [f"{flag}={value}" for flag, value in zip(flags, values, strict=True)]

    def read(self) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
        """Covariates, outcome and whether treated."""
        table = TableFile(data_folder() / "tables" / self.file).read().dropna(subset=self.outcome)
        table = table[table[self.treatment].isin(self.arms)]
        return table[self.covariates.split(",")], table[self.outcome], table[self.treatment] == self.arms[1]


REAL_TABLES = {
    "NHEFS": RealTable(
        "NHEFS.csv", "qsmk", "wt82_71", "sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71"
    ),
    "NSW": RealTable("nsw_mixtape.dta", "treat", "re78", "age,educ,black,hisp,marr,nodegree,re74,re75"),
    "Hillstrom": RealTable(
        "hillstrom.csv",
        "segment",
        "visit",
        "recency,history_segment,history,mens,womens,zip_code,newbie,channel",
        ("No E-Mail", "Mens E-Mail"),
    ),
}

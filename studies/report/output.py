"""The report on a stored study or a fitted search: as a page, a document, tables or single figures."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ...data.encoding.labels import listing
from ...data.errors import InputError
from ...data.io.files import PathLike, replacing
from ...models.inference.overlap import OverlapError
from ...models.inference.variation.heterogeneity import MIN_UNITS_IN_ARM
from ...models.inference.variation.projection import effect_curve
from ...search.results import Results
from ..decision.summary import decision_summary
from ..export import images, printed
from .figures import OF_A_COMPARISON, curve_figure, forest_figure
from .findings import LEVEL, Column, Findings
from .methods import describe_methods
from .page import page_charts, render_page, search_chart

FIGURES = ("forest", "curve", *OF_A_COMPARISON, "search")
_FIGURE_WIDTH = 720


def write_report(
    search: Results,
    path: PathLike,
    by: Column | Sequence[Column] = (),
    *,
    cuts: Mapping[str, Sequence[Any]] | None = None,
    modifiers: Column | Sequence[Column] = (),
    arm: object = None,
    against: object = None,
    better: str | None = None,
    figures: PathLike | None = None,
    figure_format: str = "svg",
    inputs: Sequence[PathLike] = (),
) -> Findings:
    """Write the report as .html, .pdf, .xlsx or .json, by the name's ending.

    by, modifiers: covariates' names, or Series with one value a row, to group by and to project on.
    cuts: for names in `by`, where to cut them if not at their quartiles.
    arm, against: one arm to report on, in place of all; and the reference, if not the control.
    better: "higher" or "lower", the outcome that is wanted. Without it the report assumes neither.
    figures: a folder that gets each chart too, as "svg" or "png".
    inputs: files that must not be overwritten, besides the study's own.
    """
    kind = Path(path).suffix.lower()
    if kind not in (".html", ".htm", ".pdf", ".xlsx", ".json"):
        raise InputError(f"Cannot tell what to write to {path}. End its name in .html, .pdf, .xlsx or .json.")
    if figure_format not in ("svg", "png"):
        raise InputError(f"Figures are written as 'svg' or 'png', not {figure_format!r}.")
    if better not in (None, "higher", "lower"):
        raise InputError(f"better must be 'higher' or 'lower', not {better!r}.")
    found = search.snapshot()  # read once: workers may be finding better trials meanwhile
    findings, inputs = Findings(found.cross_fit, by, cuts, modifiers, arm, against), [*found.files, *inputs]
    is_page = kind not in (".xlsx", ".json")
    charts = page_charts(found, findings) if is_page or figures is not None else {}
    with replacing(path, inputs) as scratch:
        if is_page:
            page = render_page(found, findings, charts, decision_summary(found.cross_fit, better))
            scratch.write_bytes(printed(page) if kind == ".pdf" else page.encode())
        else:
            write = _workbook if kind == ".xlsx" else _json
            scratch.write_bytes(write(describe_methods(found, findings), findings.tables()))
    if figures is not None:
        if findings.answered:
            charts.setdefault("forest", forest_figure(findings))
        sized = [chart.update_layout(width=_FIGURE_WIDTH) for chart in charts.values()]
        for name, image in zip(charts, images(sized, figure_format), strict=True):
            with replacing(Path(figures, f"{name}.{figure_format}"), inputs) as scratch:
                scratch.write_bytes(image)
    return findings


def report_figure(
    search: Results,
    name: str,
    by: Column | Sequence[Column] = (),
    *,
    cuts: Mapping[str, Sequence[Any]] | None = None,
    arm: object = None,
    against: object = None,
) -> go.Figure:
    """One of `FIGURES`. `by` gives a "forest" its groups, and a "curve" the column that it runs along."""
    if name not in FIGURES:
        raise InputError(f"There is no figure called {name!r}. Choose from {listing(FIGURES)}.")
    found = search.snapshot()
    if name == "search":
        return search_chart(found)
    findings = Findings(found.cross_fit, by, cuts, by if name == "curve" else (), arm, against)
    one, *others = findings.comparisons
    if name != "overlap" and not findings.answered:
        raise OverlapError(one.refusal)
    if name == "forest":
        return forest_figure(findings)
    if others:
        raise InputError(f"The figure {name!r} shows one comparison. Name an arm with arm=.")
    if name == "curve":
        if len(one.modifiers) != 1:
            raise InputError('A curve runs along one column, as in report_figure(search, "curve", "age").')
        if one.modifiers[0].dtype == "category":
            return forest_figure(findings)
        return curve_figure(one, effect_curve(one.evidence, one.arms, one.modifiers[0], LEVEL))
    if name in ("quintiles", "targeting") and one.tests is None:
        raise InputError(f"The figure {name!r} takes {MIN_UNITS_IN_ARM} rows or clusters in each arm.")
    return OF_A_COMPARISON[name](one)


def _json(about: dict[str, Any], tables: dict[str, pd.DataFrame]) -> bytes:
    """Each table is a list of rows. JSON has no infinity, so an unbounded limit is null."""
    rows = {}
    for name, table in tables.items():
        cells = table.replace([np.inf, -np.inf], np.nan).astype(object)
        rows[name] = cells.where(cells.notna(), None).to_dict("records")
    return json.dumps(about | rows, indent=1, ensure_ascii=False, allow_nan=False, default=str).encode()


def _workbook(about: dict[str, Any], tables: dict[str, pd.DataFrame]) -> bytes:
    tables, content = (
        tables | {"methods": pd.DataFrame(about.items(), columns=["item", "value"])},
        io.BytesIO(),
    )
    with pd.ExcelWriter(content, "xlsxwriter", engine_kwargs={"options": {"in_memory": True}}) as writer:
        for name, table in tables.items():
            sheet = writer.book.add_worksheet(name)
            sheet.add_write_handler(str, type(sheet).write_string)  # never a formula or a link
            table.to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 0))
            sheet.set_column(0, table.shape[1] - 1, width=18)
    return content.getvalue()

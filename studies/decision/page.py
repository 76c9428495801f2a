"""One self-contained page on how a model and a policy did on new rows."""

import json
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ...data.errors import InputError
from ...data.io.files import PathLike, replacing
from ...models.policy.estimates import intervals, rounded
from ...models.policy.evaluation import Evaluation
from .figures import calibration_figure, gain_figure, toc_figure

_FOLDERS = [Path(__file__).with_name("templates"), Path(__file__).parents[1] / "report" / "templates"]


def write_evaluation(result: Evaluation, path: PathLike, inputs: Sequence[PathLike] = ()) -> Path:
    """Write the page, and its figures under the same name with .json, which is returned."""
    check_page_name(path)
    figures = Path(path).with_suffix(".json")
    with replacing(path, inputs) as page, replacing(figures, inputs) as numbers:
        page.write_text(_render(result), encoding="utf-8")
        numbers.write_text(json.dumps(result.to_dict(), indent=2), encoding="utf-8")
    return figures


def check_page_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The evaluation is a web page, so its name must end in .html, unlike {path}.")


def _render(result: Evaluation) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDERS), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"intervals": intervals, "rounded": rounded}
    options = {"displayModeBar": False, "responsive": True}
    figures = {"gain": gain_figure, "toc": toc_figure, "calibration": calibration_figure}
    charts = {
        name: Markup(
            draw(result).to_html(options, include_plotlyjs=False, full_html=False, div_id=f"{name}-chart")
        )
        for name, draw in figures.items()
    }
    return environment.get_template("evaluation.html").render(
        result=result, schema=result.schema, charts=charts, plotly=Markup(get_plotlyjs())
    )

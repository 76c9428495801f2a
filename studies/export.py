"""Writing a figure, or the table behind it, in the format that the file's name asks for."""

from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from ..data.errors import InputError, StarnetError
from ..data.io.files import PathLike, replacing
from ..data.io.writing import write_table

IMAGE_FORMATS = ("png", "svg", "pdf")
FORMATS = ("html", "csv", *IMAGE_FORMATS)
PNG_SCALE = 1.6


def export_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell what to write to {path}. End its name in .{', .'.join(FORMATS)}.")
    return suffix


def export(figure: go.Figure, table: pd.DataFrame, path: PathLike) -> Path:
    """HTML is self-contained and interactive; PNG, SVG and PDF need a browser; CSV holds `table`."""
    kind = export_format(path)
    if kind == "csv":
        write_table(table, path)
        return Path(path)
    content = _image(figure, kind) if kind in IMAGE_FORMATS else _page(figure)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return Path(path)


def _page(figure: go.Figure) -> bytes:
    fluid = go.Figure(figure).update_layout(width=None)
    config = {"displaylogo": False, "showSendToCloud": False}  # that button would upload the figure
    return fluid.to_html(include_plotlyjs=True, config=config).encode()


def _image(figure: go.Figure, kind: str) -> bytes:
    import kaleido
    from kaleido.errors import BrowserFailedError, ChromeNotFoundError

    options = {"format": kind, "scale": PNG_SCALE if kind == "png" else 1}
    try:
        # Left on, MathJax is fetched from the network; plotly's own exporter cannot turn it off.
        return kaleido.calc_fig_sync(figure, opts=options, kopts={"mathjax": False})
    except (ChromeNotFoundError, BrowserFailedError) as error:
        raise StarnetError(
            f"Writing {kind.upper()} needs a working Chrome or Chromium. Install one with "
            "`apt install chromium` or `plotly_get_chrome`, or name one in BROWSER_PATH. "
            "HTML and CSV need no browser."
        ) from error

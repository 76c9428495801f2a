"""Writing a figure, the table behind it or a page, in the format that the file's name asks for."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from ..data.errors import InputError, StarnetError
from ..data.io.files import PathLike, replacing
from ..data.io.writing import write_table

IMAGE_FORMATS = ("png", "svg", "pdf")
FORMATS = ("html", "csv", *IMAGE_FORMATS)
PNG_SCALE = 1.6
_PRINTING = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"),  # as kaleido runs it
    *("--window-size=1280,900", "--virtual-time-budget=20000", "--no-pdf-header-footer"),
)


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
    content = images([figure], kind)[0] if kind in IMAGE_FORMATS else _page(figure)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return Path(path)


def _page(figure: go.Figure) -> bytes:
    fluid = go.Figure(figure).update_layout(width=None)
    config = {"displaylogo": False, "showSendToCloud": False}  # that button would upload the figure
    return fluid.to_html(include_plotlyjs=True, config=config).encode()


def images(figures: Sequence[go.Figure], kind: str) -> list[bytes]:
    """Drawn in one visit to the browser."""
    import kaleido
    from kaleido.errors import BrowserFailedError, ChromeNotFoundError

    options = {"format": kind, "scale": PNG_SCALE if kind == "png" else 1}
    with tempfile.TemporaryDirectory(prefix="starnet-") as folder:
        paths = [Path(folder, f"{number}.{kind}") for number in range(len(figures))]
        jobs = [
            {"fig": figure, "path": path, "opts": options}
            for figure, path in zip(figures, paths, strict=True)
        ]
        try:
            # Left on, MathJax is fetched from the network; plotly's own exporter cannot turn it off.
            kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
        except (ChromeNotFoundError, BrowserFailedError) as error:
            raise _no_browser(kind) from error
        return [path.read_bytes() for path in paths]


def printed(page: str) -> bytes:
    """A web page as a PDF, by the browser that draws images."""
    from choreographer.browsers import Chromium

    with tempfile.TemporaryDirectory(prefix="starnet-", ignore_cleanup_errors=True) as folder:
        source, target = Path(folder, "page.html"), Path(folder, "page.pdf")
        source.write_text(page, encoding="utf-8")
        if (browser := Chromium.find_browser(skip_local=False)) is None:
            raise _no_browser("pdf")
        places = [f"--user-data-dir={folder}", f"--print-to-pdf={target}", source.as_uri()]
        try:
            subprocess.run([browser, *_PRINTING, *places], capture_output=True, check=True, timeout=120)
            return target.read_bytes()
        except (OSError, subprocess.SubprocessError) as error:
            raise _no_browser("pdf") from error


def _no_browser(kind: str) -> StarnetError:
    return StarnetError(
        f"Writing {kind.upper()} needs a working Chrome or Chromium. Install one with "
        "`apt install chromium` or `plotly_get_chrome`, or name one in BROWSER_PATH. "
        "HTML and tables need no browser."
    )

"""The figure as a self-contained page, laid out for a wide screen and for a phone."""

import html

import plotly.graph_objects as go

from ..style import INK, MUTED

_CONFIG = {"displaylogo": False, "showSendToCloud": False, "responsive": True}  # that button would upload
_STYLE = f"""
body {{ font-family: Helvetica, Arial, Liberation Sans, sans-serif; color: {INK} }}
body {{ margin: 0 auto; max-width: 1200px }}
h1, p {{ margin: 16px 16px 0 }}
h1 {{ font-size: 20px }}
p {{ font-size: 14px; line-height: 1.4; color: {MUTED}; margin-top: 6px }}
.narrow {{ display: none }}
@media screen and (max-width: 760px) {{ .wide {{ display: none }} .narrow {{ display: block }} }}
"""


def correlation_page(title: str, caption: str, wide: go.Figure, narrow: go.Figure) -> str:
    first = wide.to_html(full_html=False, include_plotlyjs=True, config=_CONFIG)
    second = narrow.to_html(
        full_html=False, include_plotlyjs=False, config=_CONFIG | {"displayModeBar": False}
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style>"
        f"<h1>{html.escape(title)}</h1><p>{html.escape(caption)}</p>"
        f'<div class="wide">{first}</div><div class="narrow">{second}</div></html>'
    )

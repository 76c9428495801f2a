"""What is added to a study for optuna-dashboard to show: a note, the answer's trials and the correlation."""

import re
import textwrap

import optuna_dashboard
import plotly.graph_objects as go
from sqlalchemy import Connection

from ..data.errors import InputError
from ..search.quiet import quiet_optuna
from ..search.status import Status, describe_answer
from ..search.storage.record import StudyRecord
from .correlation.analysis import correlate
from .correlation.figure import correlation_figure
from .style import MUTED, colour, plain, styled

CARD_HEIGHT = 450  # pixels; the dashboard cuts off anything taller
CARD_LETTERS = 64  # in a line of a caption, on a card of a small laptop's screen
_OUR_NOTE = "starnet note"  # the note as we last wrote it, to tell it from one that the user has edited


def annotate(stored: StudyRecord, status: Status) -> None:
    """Store the note and the figures where any optuna-dashboard finds them. A user's own note is kept."""
    study, storage, text = stored.study, stored.database.optuna, note(stored, status)
    figures = (
        {"answer": _answer_figure(status), "correlation": _correlation_figure(stored)} if status.best else {}
    )

    def store(connection: Connection) -> None:
        study_id = stored.row(connection).study_id
        if not study.metric_names:  # optuna-dashboard's own rename drops them
            with quiet_optuna():
                study.set_metric_names([stored.spec.metric])
        ours = storage.get_study_system_attrs(study_id).get(_OUR_NOTE)
        if ours != text and optuna_dashboard.get_note(study) in ("", ours):
            optuna_dashboard.save_note(study, text)
            storage.set_study_system_attr(study_id, _OUR_NOTE, text)
        for name, figure in figures.items():
            if figure is not None:
                optuna_dashboard.save_plotly_graph_object(study, figure, graph_object_id=name)

    stored.database.write(store, lock=stored.id)


def note(stored: StudyRecord, status: Status) -> str:
    """The data, the settings and the answer in Markdown: counts and names, and no value from any row."""
    about, spec = stored.about, stored.spec
    realisation = "" if about["realisation"] is None else f", realisation {about['realisation']}"
    arms = [f"{rows:,} in {_plain(label)}" for label, rows in about.get("arms", [])]
    sizes = (
        f"{arms[0]} (the control), {', '.join(arms[1:])}" if arms else f"{about['treated']:,} of them treated"
    )
    axes = [f"| {name} | {_plain(axis)} |" for name, axis in spec.space.items()]
    fixed = ", ".join(f"{name} = {value}" for name, value in spec.training.items())
    aim = f"{'maximises' if spec.objective == 'oob_r2' else 'minimises'} the {status.metric_label}"
    # Only at the end, since a note that changes while someone edits it refuses their edit.
    answer = [f"**Answer:** {describe_answer(status.weights)}.\n"] if status.finished and status.best else []
    return "\n".join(
        [
            *answer,
            f"**Data:** {_plain(about['source'])}{realisation}{' (simulated)' * about['simulated']}. "
            f"{about['rows']:,} rows: {sizes}; {about['features']:,} features; "
            f"{'binary' if about['binary'] else 'continuous'} outcome.\n",
            f"**Search:** {_plain(spec.name)}, {spec.estimator}, {spec.members} members, seed {spec.seed}. "
            f"It {aim}; intermediate values are those of the first members."
            f"{' A trial that is paused in the race shows as running.' * bool(spec.places)}"
            f"{' Test metrics play no part in the choice.' * about['has_test']}\n",
            "| axis | values |\n|---|---|",
            *axes,
            f"\n**Fixed:** {_plain(fixed)}",
        ]
    )


def _answer_figure(status: Status) -> go.Figure:
    weights = dict(list((status.weights or {}).items())[:8])
    entries = [entry for number in weights for entry in status.entries if entry.number == number]
    settings = ["<br>".join(plain(f"{k}: {v}") for k, v in entry.params.items()) for entry in entries]
    bars = go.Bar(
        x=list(weights.values()),
        y=[f"Trial {entry.number}" for entry in entries],
        text=[f"{weights[entry.number]:.0%}, {status.metric_label} {entry.value:.4f}" for entry in entries],
        hovertext=settings,
        hoverinfo="text",
        orientation="h",
        width=0.6,
        marker_color=colour(0),
    )
    figure = styled(go.Figure(bars), "", "")
    figure.update_xaxes(title="Weight in the answer", tickformat=".0%", range=[0, 1])
    figure.update_yaxes(range=[max(len(entries), 4) - 0.5, -0.5], ticks="", showgrid=False)
    so_far = "" if status.finished or not weights else " so far"
    return _card(figure, "The answer", f"The answer{so_far} is {describe_answer(status.weights)}.", 10)


def _correlation_figure(stored: StudyRecord) -> go.Figure | None:
    try:
        analysis = correlate([stored])
    except InputError:  # there is no truth to correlate with
        return None
    figure = correlation_figure(analysis.studies, narrow=True, insets=False)
    return _card(figure, analysis.title, analysis.caption(), 45)


def _card(figure: go.Figure, title: str, caption: str, gap: int) -> go.Figure:
    lines = [plain(line) for line in textwrap.wrap(caption, CARD_LETTERS)]
    subtitle = {"text": "<br>".join(lines), "font": {"size": 12, "color": MUTED}}
    heading: dict[str, object] = {
        "text": f"<b>{plain(title)}</b>",
        "font": {"size": 16},
        "subtitle": subtitle,
    }
    heading |= {"x": 0.03, "xref": "container", "y": 1 - 26 / CARD_HEIGHT}
    margin = {"l": 55, "r": 15, "b": 50, "t": 48 + 16 * len(lines) + gap}
    return figure.update_layout(width=None, height=CARD_HEIGHT, title=heading, margin=margin)


def _plain(value: object) -> str:
    """Text that Markdown shows as it is."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"([!-+/:-@\[-`{-~.])", r"\\\1", " ".join(text.split()))

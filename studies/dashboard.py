"""optuna-dashboard on the loopback address, with a note and the correlation figure added to each study.

It is given Optuna's tables and no artifact store, so a study's rows and models are out of its reach.
"""

import logging
import re
import threading
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard

from ..data.errors import InputError, StarnetError
from ..search.errors import StudyNotFound
from ..search.quiet import quiet_optuna
from ..search.storage.catalog import find_studies, sweep
from ..search.storage.database import Database
from ..search.storage.record import StudyRecord
from ..search.trial import State
from .correlation.analysis import correlate

HOST = "127.0.0.1"
REFRESH_SECONDS = 5.0
CARD_HEIGHT = 450  # pixels; the dashboard cuts off anything taller

logger = logging.getLogger(__name__)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_arguments: Any) -> None:
        pass


class Dashboard:
    """Shows every study of the database. With `name`, only that one is annotated, and it opens first."""

    def __init__(self, database: Database, name: str | None = None, port: int = 8080) -> None:
        self._database = database
        studies = find_studies(database, name)
        self._only = None if name is None else {study.id for study in studies}
        self._published: dict[tuple[str, str], int] = {}
        self._application = optuna_dashboard.wsgi(database.optuna)
        try:
            self._server = make_server(HOST, port, self._answer, _Server, _QuietHandler)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on port {port} ({error}). Choose another with --port.") from None
        page = f"/studies/{studies[0].optuna_id()}" if name and len(studies) == 1 else ""
        self.address = f"http://{HOST}:{self._server.server_port}/dashboard{page}"

    def serve_forever(self) -> None:
        stopping = threading.Event()
        threading.Thread(target=self._keep_annotating, args=[stopping], daemon=True).start()
        try:
            self._server.serve_forever()
        finally:
            stopping.set()
            self._server.server_close()

    def _answer(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        # A web page can point a name of its own at 127.0.0.1, and would then be allowed to delete studies.
        if urlsplit(f"//{environ.get('HTTP_HOST', '')}").hostname not in (HOST, "localhost", "::1"):
            start_response("403 Forbidden", [("Content-Type", "text/plain")])
            return [b"Open the dashboard as localhost or 127.0.0.1."]
        return self._application(environ, start_response)

    def _keep_annotating(self, stopping: threading.Event) -> None:
        known: dict[tuple[str, str], StudyRecord] = {}
        while not stopping.is_set():
            try:
                sweep(self._database)
                known = {(s.id, s.name): known.get((s.id, s.name), s) for s in find_studies(self._database)}
                for key, study in known.items():
                    if self._only is None or study.id in self._only:
                        self._annotate_if_changed(key, study)
            except (StudyNotFound, KeyError):  # deleted or renamed under our hands
                pass
            except StarnetError as error:
                logger.warning(error)
            stopping.wait(REFRESH_SECONDS)

    def _annotate_if_changed(self, key: tuple[str, str], study: StudyRecord) -> None:
        completed = sum(entry.state == State.COMPLETE for entry in study.entries())
        if self._published.get(key) != completed:
            annotate(study, with_figure=completed > 0)
            self._published[key] = completed


def annotate(stored: StudyRecord, with_figure: bool = True) -> None:
    """Store the note and the figure where any optuna-dashboard finds them. A user's own note is kept."""
    study = stored.study
    drawable = with_figure and stored.about["has_test"] and stored.spec.estimator != "single"
    figure = correlate([stored]).figure() if drawable else None
    if figure is not None:
        figure.update_layout(width=None, height=CARD_HEIGHT).update_annotations(font_size=9)

    def store(_connection: object) -> None:
        if not study.metric_names:  # the dashboard's rename drops them
            with quiet_optuna():
                study.set_metric_names([stored.spec.metric])
        if not optuna_dashboard.get_note(study):
            optuna_dashboard.save_note(study, note(stored))
        if figure is not None:
            optuna_dashboard.save_plotly_graph_object(study, figure, graph_object_id="correlation")

    stored.database.write(store)


def note(stored: StudyRecord) -> str:
    """The data and the settings in Markdown: counts and names, and no value from any row."""
    about, spec = stored.about, stored.spec
    realisation = "" if about["realisation"] is None else f", realisation {about['realisation']}"
    axes = [f"| {name} | {_plain(axis)} |" for name, axis in spec.space.items()]
    fixed = ", ".join(f"{name} = {value}" for name, value in spec.training.items())
    objective = "R² on the training rows" if spec.estimator == "single" else "out-of-bag R²"
    return "\n".join(
        [
            f"**Data:** {_plain(about['source'])}{realisation}{' (simulated)' * about['simulated']}. "
            f"{about['rows']:,} rows, {about['treated']:,} of them treated; {about['features']:,} features; "
            f"{'binary' if about['binary'] else 'continuous'} outcome.\n",
            f"**Search:** {_plain(spec.name)}, {spec.estimator}, {spec.members} members, seed {spec.seed}. "
            f"It maximises {objective}; intermediate values are scores of the first members."
            f"{' Test metrics play no part in the choice.' * about['has_test']}\n",
            "| axis | values |\n|---|---|",
            *axes,
            f"\n**Fixed:** {_plain(fixed)}",
        ]
    )


def _plain(value: object) -> str:
    """Text that Markdown shows as it is."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"([!-+/:-@\[-`{-~.])", r"\\\1", " ".join(text.split()))

"""optuna-dashboard on the loopback address, with a note and figures added to each study.

It is given Optuna's tables and no artifact store, so a study's rows and models are out of its reach.
"""

import logging
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard
from bottle import HTTPResponse, request, response

from ..data.errors import InputError, StarnetError
from ..search.errors import StudyNotFound
from ..search.status import read_status
from ..search.storage.catalog import delete_by_optuna_id, find_studies, rename_by_optuna_id, sweep
from ..search.storage.database import Database
from ..search.storage.record import StudyRecord
from .dashboard_notes import annotate

HOST = "127.0.0.1"
REFRESH_SECONDS = 5.0

logger = logging.getLogger(__name__)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers take one port


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_arguments: Any) -> None:
        pass


class Dashboard:
    """Shows every study of the database. With `name`, only that one is annotated, and it opens first."""

    def __init__(self, database: Database, name: str | None = None, port: int = 8080) -> None:
        self._database = database
        studies = find_studies(database, name)
        self._only = None if name is None else {study.id for study in studies}
        self._published: dict[str, object] = {}
        self._application: Any = optuna_dashboard.wsgi(database.optuna)
        # Its own rename is a copy and a delete, which loses the trials that workers write between the two.
        self._application.post("/api/studies/<study_id:int>/rename")(self._rename)
        self._application.delete("/api/studies/<study_id:int>")(self._delete)
        self._application.install(_with_body)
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

    def _rename(self, study_id: int) -> dict[str, Any]:
        name = (request.json or {}).get("study_name")
        rename_by_optuna_id(self._database, study_id, name)
        directions = [
            direction.name.lower() for direction in self._database.optuna.get_study_directions(study_id)
        ]
        return {"study_id": study_id, "study_name": name, "directions": directions, "user_attrs": []}

    def _delete(self, study_id: int) -> dict[str, Any]:
        delete_by_optuna_id(self._database, [study_id])
        return {}

    def _keep_annotating(self, stopping: threading.Event) -> None:
        known: dict[str, StudyRecord] = {}
        while not stopping.is_set():
            try:
                with self._database:
                    sweep(self._database)
                    known = {study.id: known.get(study.id, study) for study in find_studies(self._database)}
                    for study in known.values():
                        if self._only is None or study.id in self._only:
                            self._annotate_if_changed(study)
            except StudyNotFound:  # the last one was deleted
                pass
            except StarnetError as error:
                logger.warning(error)
            stopping.wait(REFRESH_SECONDS)

    def _annotate_if_changed(self, study: StudyRecord) -> None:
        with suppress(StudyNotFound, KeyError):  # deleted or renamed under our hands
            [status] = read_status([study])
            ended = sum(not entry.open for entry in status.entries)
            shown = study.trials.study_id, ended, status.finished, status.weights
            if self._published.get(study.id) != shown:
                annotate(study, status)
                self._published[study.id] = shown


def _with_body(route: Any) -> Any:
    """The page parses every reply as JSON, so it takes an empty one for a failure."""

    def answer(*arguments: Any, **parts: Any) -> Any:
        try:
            body = route(*arguments, **parts)
        except StarnetError as error:
            return HTTPResponse({"reason": str(error)}, 400)
        if response.status_code == 204:
            response.status = 200
        return body

    return answer

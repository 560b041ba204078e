"""Puts the service together, and runs it on a socket."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp

from rarekin.core import notes, progress
from rarekin.core.errors import RarekinError
from rarekin.core.notes import option
from rarekin.service import pages
from rarekin.service.api import api, describe
from rarekin.service.desk import Desk
from rarekin.service.folder import DeskFolder
from rarekin.service.guard import Admission, Guard
from rarekin.service.scorer import Scorer
from rarekin.service.store import ConflictError, StoreError
from rarekin.tables.sources import Source
from rarekin.workflow.model import Model

_STATUS = {ConflictError: 409, StoreError: 503}
_SECONDS_TO_FINISH = 5
# Where OpenTelemetry is set up, FastAPI would export URLs and errors, which may hold the token or a row.
_NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)


def listen(host: str, port: int) -> socket.socket:
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise RarekinError(
            f"Can't listen on port {port} of {host}: {cause}. Give another {option('port')} or "
            f"{option('host')}."
        ) from None
    # asyncio turns off Nagle's algorithm, and its wait of 40 ms, only on sockets that name their protocol.
    return socket.socket(bound.family, bound.type, socket.IPPROTO_TCP, bound.detach())


@contextmanager
def service(
    model_file: Path,
    table: Source | None,
    admission: Admission,
    store_url: str | None = None,
    history: Source | None = None,
) -> Iterator[ASGIApp]:
    """The application, with its model compiled and its cases ranked."""
    model, folder = Model.load(model_file), DeskFolder(model_file)
    with model_file.open("rb") as file:
        model_digest = hashlib.file_digest(file, "sha256").hexdigest()
    with folder.serving(store_url) as store:
        desk = Desk(model, model_digest, table, history, store, folder)
        # From here on, notes may quote the rows of a request. They go to whoever sent it, and to no log.
        with notes.sent_to(lambda message: None), progress.watched_by(None), desk.learning():
            scorer = Scorer(model if history is None else model.with_history(history), store)
            app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=_NO_TELEMETRY)
            app.router.routes += [*api(scorer, desk).routes, *pages.pages(desk, model_file.name).routes]
            app.add_exception_handler(RarekinError, _refuse)
            app.add_exception_handler(RequestValidationError, _refuse)
            app.add_middleware(Guard, admission, pages.policy(), pages.sign_in_page)
            yield app


def server_for(app: ASGIApp) -> uvicorn.Server:
    """It logs no request, since a URL may hold the token or a search."""
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


async def _refuse(request: Request, error: Any) -> Any:
    detail = describe(error.errors()[0]) if isinstance(error, RequestValidationError) else str(error)
    status = _STATUS.get(type(error), 422)
    if "text/html" in request.headers.get("accept", ""):
        return pages.error_page(detail, status)
    return JSONResponse({"detail": detail}, status)

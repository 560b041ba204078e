"""`rarekin serve`"""

import os
import secrets
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from rarekin.cli import options, terminal
from rarekin.core.errors import RarekinError

_SHORTEST_REMOTE_TOKEN = 16


@options.reads_tables
def serve(
    model_file: options.ModelFile,
    table: Annotated[
        str | None,
        Argument(metavar="[TABLE]", help=f"The cases to review. {options.TABLE}", show_default=False),
    ] = None,
    host: Annotated[
        str, Option("--host", metavar="ADDRESS", help="Where to listen. Any other needs RAREKIN_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    store: Annotated[
        str | None,
        Option(
            "--store",
            metavar="URL",
            envvar="RAREKIN_STORE",
            help="Keep the verdicts in this PostgreSQL or SQLite database. Default: a file beside the model.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A name under which people reach it. May be repeated."),
    ] = None,
    open_: Annotated[bool, Option("--open", help="Open the desk in a browser.")] = False,
    history: options.History = None,
    *,
    reading: options.Reading,
) -> None:
    """Review cases in the browser, and score rows over HTTP.

    The queue learns from each verdict. The model file is never changed.
    """
    import threading
    import webbrowser

    from rarekin.service.guard import LINK_SECONDS, Admission, is_loopback
    from rarekin.service.server import listen, server_for, service
    from rarekin.tables.options import ReadOptions

    given, is_remote = os.environ.get("RAREKIN_TOKEN", "").strip(), not is_loopback(host)
    if is_remote and len(given) < _SHORTEST_REMOTE_TOKEN:
        raise RarekinError(
            f"With --host {host}, other machines can reach the model's rows. Set RAREKIN_TOKEN to a secret "
            f"of at least {_SHORTEST_REMOTE_TOKEN} characters, and put TLS in front."
        )
    if not given.isascii():
        raise RarekinError("RAREKIN_TOKEN travels in an HTTP header, so it must be ASCII.")
    cases, earlier = (
        source and source.with_defaults(ReadOptions(**reading.flags))
        for source in reading.sources(table, history)
    )
    hosts = [name.lower() for name in [host, *(allow_host or ())]]
    admission = Admission(token=given or secrets.token_urlsafe(24), hosts=hosts, is_remote=is_remote)
    with listen(host, port) as listener, service(model_file, cases, admission, store, earlier) as app:
        name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
        key = admission.new_link_key() if given else admission.token
        link = f"http://{name}:{listener.getsockname()[1]}/?token={key}"
        terminal.say(f"The desk is at {link}")
        terminal.say(
            f"That link signs you in for the next {LINK_SECONDS // 60} minutes. Later, it asks for "
            "RAREKIN_TOKEN."
            if given
            else "Programs send its token as `Authorization: Bearer TOKEN`. To choose one, set RAREKIN_TOKEN."
        )
        terminal.say("Press Ctrl-C to stop.")
        if open_:
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server_for(app).run([listener])
    terminal.say("Stopped. Every verdict is saved.")

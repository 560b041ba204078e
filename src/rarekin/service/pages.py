"""The desk's pages. The server renders them, and a short script swaps their parts."""

import base64
import datetime as dt
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import unquote, urlencode

import numpy as np
from fastapi import APIRouter, BackgroundTasks, Query, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup
from pydantic import BaseModel

from rarekin.core.arrays import Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_amount, format_count
from rarekin.reports import page, summary_text
from rarekin.reports.case_pages import cell_text
from rarekin.service.desk import GIVEN_MODEL, QUEUE_LENGTH, UPLOAD_ROWS, Desk, Snapshot
from rarekin.service.guard import HOLDER_COOKIE, UPLOAD_BYTES
from rarekin.service.store import Entry

_CHART_WIDTH, _CHART_HEIGHT, _CHART_POINTS = 600, 340, 300


class View(BaseModel):
    """What the desk's URL says."""

    case: str = ""  # The key of the open case. By default, the first that nobody holds.
    show: Literal["open", "decided"] = "open"
    search: str = ""
    column: str = ""
    value: str = ""
    start: int = 0

    def url(self, **changes: object) -> str:
        return "/?" + urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


class Tally(NamedTuple):
    """Of verdicts other than unsure."""

    n_reviewed: int
    found: float  # Cases of the rare class, or the sum of the amounts.
    expected: float | None


def pages(desk: Desk, model_name: str) -> APIRouter:
    router, script = APIRouter(), files(__package__).joinpath("templates/desk.js").read_bytes()

    def render(template: str, request: Request, now: Snapshot | None, **values: Any) -> Response:
        return _render(
            template,
            desk=desk,
            now=now,
            model_name=model_name,
            reviewer=reviewer_of(request)[1],
            tally=_tally(desk, now.decided.values() if now else ()),
            followed=next((each for each in desk.models() if now and each.state == now.ranking.state), None),
            **values,
        )

    @router.get("/")
    def review(request: Request, view: Annotated[View, Query()], later: BackgroundTasks) -> Response:
        if (now := desk.snapshot()) is None:
            return render("empty", request, None)
        queue = _queue(desk, now, view, *reviewer_of(request), hands_out=True)
        if (at := queue["at"]) is not None:
            key, table = queue["view"].case, now.ranking.table
            queue |= {
                "card": now.ranking.card(at),
                "recent": table.recent_rows(at),
                "log": [entry for entry in now.entries if entry.key == key],
            }
        later.add_task(now.prefetch)
        return render("review", request, now, **queue)

    @router.get("/queue")
    def queue(request: Request, view: Annotated[View, Query()]) -> Response:
        if (now := desk.snapshot()) is None:
            return Response(status_code=204)
        return render(
            "queue", request, now, **_queue(desk, now, view, *reviewer_of(request), hands_out=False)
        )

    @router.get("/progress")
    def progress(request: Request) -> Response:
        if (now := desk.snapshot()) is None:
            return render("empty", request, None)
        model, entries = desk.model, list(now.decided.values())
        estimate, days = model.task.estimate(model.adapter), dict[tuple[dt.date, str], list[Entry]]()
        for entry in reversed(entries):
            days.setdefault((entry.when.date(), entry.reviewer), []).append(entry)
        return render(
            "progress",
            request,
            now,
            chart=_chart(desk, entries),
            lately=_tally(desk, entries[-QUEUE_LENGTH:]),
            days={day: _tally(desk, own) for day, own in days.items()},
            left=now.ranking.scores[now.undecided()],
            measures=summary_text.measures(estimate) if estimate else [],
            rule=summary_text.rule(estimate) if estimate else "",
            drift=(drift := now.ranking.table.drift),
            drift_verdict=summary_text.drift_verdict(drift),
            drift_advice=summary_text.drift_advice(drift),
        )

    @router.get("/desk.js")
    async def desk_script() -> Response:
        return Response(script, media_type="text/javascript")

    return router


def reviewer_of(request: Request) -> tuple[str, str]:
    """What holds a lease, and the name under which its verdicts are kept."""
    holder, name = (
        "".join(filter(str.isprintable, unquote(request.cookies.get(cookie, ""))))[:60].strip()
        for cookie in (HOLDER_COOKIE, "rarekin_name")
    )
    return holder or "api", name or (f"Reviewer {holder[:4]}" if holder else "api")


def sign_in_page(message: str) -> Response:
    return _render("refused", 401, message=message, asks_for_token=True)


def error_page(message: str, status: int) -> Response:
    return _render("refused", status, message=message, asks_for_token=False)


def policy() -> str:
    """The content security policy: one style sheet, known by its hash, and this server's one script."""
    style = base64.b64encode(hashlib.sha256(_style().encode()).digest()).decode()
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'self'; connect-src 'self'; img-src "
        "data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )


def _queue(desk: Desk, now: Snapshot, view: View, holder: str, name: str, hands_out: bool) -> dict[str, Any]:
    """The cases that a view lists, and the one that is open, on which it takes a lease."""
    ranking, table, decided, problem = now.ranking, now.ranking.table, now.decided, ""
    try:
        positions = _selected(now, view)
    except RarekinError as error:
        positions, problem = np.arange(0), str(error)
    start = min(max(view.start, 0), max(len(positions) - 1, 0))
    at, is_search = table.positions.get(view.case), bool(view.search or view.show == "decided")
    if at is None and hands_out and is_search and len(positions):
        at = int(positions[start])
    wanted = [at] if at is not None else positions[start:] if hands_out else []
    leased, held = desk.store.lease(holder, name, (table.keys[each] for each in wanted), 1, now.last_number)
    at = table.positions[leased[0]] if leased else at
    listed = positions[start : start + QUEUE_LENGTH].tolist()
    listed = listed if at is None or at in listed else [at, *listed]
    return {
        "view": view.model_copy(update={"case": "" if at is None else table.keys[at], "start": start}),
        "at": at,
        "listed": dict(zip(listed, ranking.cases(listed), strict=True)),
        "n_selected": len(positions),
        "n_open": len(now.undecided()),
        "decided": decided,
        "held": held,
        "problem": problem,
    }


def _selected(now: Snapshot, view: View) -> Integers:
    """A search looks through all cases, decided or not, and lists an exact match first."""
    table, order = now.ranking.table, now.ranking.order
    wanted = (
        table.matching(view.column, view.value) if view.column and view.value else np.ones(len(order), bool)
    )
    if view.search:
        found = order[(wanted & table.named(view.search))[order]]
        return np.take(found, np.argsort(found != table.position_of(view.search), kind="stable"))
    if view.show == "decided":
        return np.array([at for at in reversed(now.decided) if wanted[at]], np.int64)
    return now.undecided(wanted)


def _tally(desk: Desk, entries: Iterable[Entry]) -> Tally:
    pairs = [
        (found, each.expected)
        for each in entries
        if (found := desk.choices.outcome(each.verdict)) is not None
    ]
    expected = [each for _, each in pairs if each is not None]
    total = sum(expected) if expected and len(expected) == len(pairs) else None
    return Tally(len(pairs), sum(found for found, _ in pairs), total)


def _chart(desk: Desk, entries: list[Entry]) -> dict[str, Any] | None:
    """The points of the running totals, found and expected, against the number reviewed."""
    tallies = [tally for entry in entries if (tally := _tally(desk, [entry])).n_reviewed]
    if not tallies:
        return None
    curves = {"found": np.cumsum([0, *(each.found for each in tallies)])}
    if all(each.expected is not None for each in tallies):
        curves["expected"] = np.cumsum([0, *(each.expected or 0 for each in tallies)])
    low = min(curve.min() for curve in curves.values())
    high = max(low + 1, *(np.ceil(curve.max()) for curve in curves.values()))
    steps = np.unique(np.linspace(0, len(tallies), _CHART_POINTS).round().astype(int))
    x = steps * _CHART_WIDTH / len(tallies)
    lines = {
        name: " ".join(map("{:.1f},{:.1f}".format, x, (high - curve[steps]) * _CHART_HEIGHT / (high - low)))
        for name, curve in curves.items()
    }
    return {"lines": lines, "low": low, "high": high, "n": len(tallies)}


def _render(template: str, status: int = 200, **values: Any) -> Response:
    html = _environment().get_template(f"{template}.html.j2").render(style=_style(), **values)
    return HTMLResponse(html.encode(errors="replace"), status)


@cache
def _style() -> Markup:
    return Markup(
        "\n".join(_environment().get_template(f"{name}.css").render() for name in ("page", "case", "desk"))
    )


@cache
def _environment() -> Environment:
    loaders = [PackageLoader("rarekin.service"), PackageLoader("rarekin.reports")]
    environment = page.new_environment(ChoiceLoader(loaders))
    environment.filters.update(amount=format_amount, count=format_count, cell=cell_text)
    environment.filters["utc"] = lambda seconds: dt.datetime.fromtimestamp(int(seconds), dt.UTC)
    environment.globals.update(
        GIVEN_MODEL=GIVEN_MODEL, QUEUE_LENGTH=QUEUE_LENGTH, UPLOAD_BYTES=UPLOAD_BYTES, UPLOAD_ROWS=UPLOAD_ROWS
    )
    return environment

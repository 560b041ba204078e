"""The routes that take and give JSON or files."""

import re
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rarekin.core import notes
from rarekin.core.errors import RarekinError
from rarekin.service.desk import Desk, Snapshot
from rarekin.service.pages import reviewer_of
from rarekin.service.rows import cells_of
from rarekin.service.scorer import Scorer
from rarekin.service.store import Entry
from rarekin.tables.sources import FEW_ROWS
from rarekin.tables.write import Sheet, table_writer

MAX_ROWS, MAX_WITH_REASONS, MAX_CASES = 10_000, 200, 10_000
_PRINTABLE = r"^[^\x00]*$"  # PostgreSQL holds no NUL.
_MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

B = TypeVar("B", bound=BaseModel)


class PredictBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[dict[str, str | int | float | bool | None]] = Field(min_length=1, fail_fast=True)
    reasons: bool = False


class VerdictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    id: str | None = None
    key: str | None = None  # The desk's own name for a case, which no new batch changes.
    verdict: str | None
    note: str | None = Field(None, max_length=2_000, pattern=_PRINTABLE)
    reviewer: str | None = Field(None, max_length=60, pattern=_PRINTABLE)
    replaces: int | None = None


def api(scorer: Scorer, desk: Desk) -> APIRouter:
    router = APIRouter()

    async def predict(request: Request) -> Response:
        body = _parsed(PredictBody, await request.body())
        if len(body.rows) > (limit := MAX_WITH_REASONS if body.reasons else MAX_ROWS):
            raise HTTPException(
                413,
                f"A request holds at most {limit:,} rows{' with reasons' * body.reasons}. Send it in parts.",
            )
        if scorer.is_stateless and not body.reasons and len(body.rows) <= FEW_ROWS:
            return JSONResponse(scorer.score(body.rows, False))  # Quicker than handing it to a thread.
        return JSONResponse(await run_in_threadpool(scorer.score, body.rows, body.reasons))

    router.add_route("/predict", predict, ["POST"])

    @router.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/cases")
    def cases(
        limit: Annotated[int, Query(ge=1, le=MAX_CASES)] = 20,
        reviewer: Annotated[str | None, Query(max_length=60, pattern=_PRINTABLE)] = None,
    ) -> Response:
        if (now := desk.snapshot()) is None:
            return JSONResponse({"cases": []})
        ranking, table, positions = now.ranking, now.ranking.table, now.undecided()
        if reviewer:
            keys = (table.keys[at] for at in positions)
            leased = desk.store.lease(reviewer, reviewer, keys, limit, now.last_number)[0]
        listed = [table.positions[key] for key in leased] if reviewer else positions[:limit].tolist()
        explained = [ranking.reasons(case) for case in ranking.cases(listed[:MAX_WITH_REASONS])]
        found = [
            {"id": table.names[at], ranking.model.task.score_name: float(ranking.scores[at]), "values": cells}
            for at, cells in zip(listed, cells_of(table.rows[listed]), strict=True)
        ]
        for case, reasons in zip(found, explained, strict=False):
            case["reasons"] = list(map(str, reasons))
        return JSONResponse({"cases": found})

    @router.get("/verdicts")
    def verdicts() -> Response:
        now = desk.snapshot()
        return JSONResponse({"verdicts": [_shown(now, each) for each in now.decided.values()] if now else []})

    @router.post("/verdicts")
    async def decide(request: Request) -> Response:
        body = _parsed(VerdictBody, await request.body())
        return JSONResponse(await run_in_threadpool(record, body, body.reviewer or reviewer_of(request)[1]))

    def record(body: VerdictBody, reviewer: str) -> dict[str, Any]:
        if body.id is None and body.key is None:
            raise RarekinError("The verdict needs the `id` of its case.")
        table = (now := _with_cases(desk)).ranking.table
        at = table.position_of(body.id) if body.key is None else table.positions.get(body.key)
        if at is None:
            raise HTTPException(404, f"No case has the id {body.id or body.key!r:.80}.")
        return _shown(
            now, desk.decide(now.ranking, at, body.verdict, body.note or "", reviewer, body.replaces)
        )

    @router.get("/verdicts.{extension}")
    def download(extension: Literal["csv", "xlsx"]) -> Response:
        with tempfile.TemporaryDirectory(dir=desk.folder.path) as folder, notes.collected():
            with table_writer(path := Path(folder, f"verdicts.{extension}")) as write:
                write(_with_cases(desk).export(), Sheet("Verdicts", n_frozen=3))
            headers = {"content-disposition": f'attachment; filename="{path.name}"'}
            return Response(path.read_bytes(), media_type=_MEDIA_TYPES[extension], headers=headers)

    @router.post("/learn")
    def learn(back_to: str | None = None) -> dict[str, str]:
        desk.learn() if back_to is None else desk.go_back(back_to)
        return {"status": "ok"}

    @router.post("/batches")
    async def upload(request: Request, name: str) -> dict[str, Any]:
        name = re.sub(r"[^\w.\- ]", "_", name)[-60:].lstrip(". ") or "batch"
        with tempfile.TemporaryDirectory(dir=desk.folder.path) as folder:
            with (path := Path(folder, name)).open("wb") as file:
                async for part in request.stream():
                    file.write(part)
            n_new, messages = await run_in_threadpool(desk.add_batch, path, name)
        return {"added": n_new, "notes": messages}

    @router.post("/batches/remove")
    def remove(number: Annotated[int, Query(ge=1, lt=2**63)]) -> dict[str, str]:
        desk.remove_batch(number)
        return {"status": "ok"}

    return router


def describe(error: Any) -> str:
    """One of pydantic's errors, by the row and the column or by the field."""
    match error["loc"]:
        case ("rows", int(row), str(column), *_):
            return f"Row {row + 1}, column {column!r:.80}: a cell is a number, a text, true, false or null."
        case ("rows", int(row)):
            return f"Row {row + 1} must be an object of columns and their values."
        case (*_, field):
            return f"{field!r:.80}: {error['msg']}."
    return f"The body must be a JSON object. {error['msg']}."


def _parsed(kind: type[B], body: bytes) -> B:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise RarekinError(describe(error.errors()[0])) from None


def _with_cases(desk: Desk) -> Snapshot:
    if (now := desk.snapshot()) is None:
        raise HTTPException(404, "There are no cases yet. Upload a table, or give one to `rarekin serve`.")
    return now


def _shown(now: Snapshot, entry: Entry) -> dict[str, Any]:
    table = now.ranking.table
    return {
        "id": table.names[table.positions[entry.key]],
        "verdict": entry.verdict,
        "note": entry.note,
        "reviewer": entry.reviewer,
        "time": entry.when.isoformat(),
        "number": entry.number,
    }

"""What every request passes first: the checks of Host, Origin, token and size, and the response headers."""

import hmac
import ipaddress
import logging
import secrets
import time
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BODY_BYTES, UPLOAD_BYTES, _FORM_BYTES = 10_000_000, 100_000_000, 4_000
LINK_SECONDS = 600
HOLDER_COOKIE = "rarekin_browser"
_LIMITS = {"/batches": UPLOAD_BYTES, "/sign-in": _FORM_BYTES}
_COOKIE_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Admission:
    """Who may come in, and under which host names."""

    token: str = field(repr=False)
    hosts: Collection[str] = ()  # Beside the loopback names.
    is_remote: bool = False  # If so, any IP address may be the host too.
    _link_keys: dict[str, float] = field(default_factory=dict, repr=False)

    @cached_property
    def cookie(self) -> str:
        return hmac.new(self.token.encode(), b"cookie", "sha256").hexdigest()

    def allows_host(self, host: str) -> bool:
        name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
        return name in self.hosts or is_loopback(name) or (self.is_remote and _address(name) is not None)

    def new_link_key(self) -> str:
        """A short-lived stand-in for a token that must not be printed, since what is printed gets logged."""
        self._link_keys[key := secrets.token_urlsafe(24)] = time.monotonic() + LINK_SECONDS
        return key

    def opens(self, given: str) -> bool:
        fresh = [key for key, end in self._link_keys.items() if time.monotonic() < end]
        return any(_same(given, each) for each in [self.token, *fresh])


class Guard:
    """ASGI middleware. `sign_in_page` takes a message, and `policy` is the content security policy."""

    def __init__(
        self, app: ASGIApp, admission: Admission, policy: str, sign_in_page: Callable[[str], Response]
    ) -> None:
        self._app, self._admission, self._sign_in_page = app, admission, sign_in_page
        self._headers = [
            (b"content-security-policy", policy.encode()),
            (b"x-content-type-options", b"nosniff"),
            (b"referrer-policy", b"same-origin"),
            (b"cache-control", b"no-store"),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit, n_bytes, has_started = _LIMITS.get(scope["path"], BODY_BYTES), 0, False

        async def receive_within_limit() -> Message:
            nonlocal n_bytes
            message = await receive()
            _require_within(n_bytes := n_bytes + len(message.get("body", b"")), limit)
            return message

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                message["headers"], has_started = [*message["headers"], *self._headers], True
            await send(message)

        answer: ASGIApp
        try:
            answer = await self._answer(Request(scope, receive_within_limit), limit)
            return await answer(scope, receive_within_limit, send_with_headers)
        except ClientDisconnect:
            return None
        except HTTPException as error:
            answer = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        except Exception as error:
            answer = JSONResponse({"detail": log_failure(error)}, 500)
        return None if has_started else await answer(scope, receive, send_with_headers)

    async def _answer(self, request: Request, limit: int) -> ASGIApp:
        """The application, for a request that may pass."""
        admission, headers, path = self._admission, request.headers, request.scope["path"]
        if not admission.allows_host(host := headers.get("host", "")):
            raise HTTPException(
                400, "This server doesn't answer to that Host. Start it with --allow-host NAME."
            )
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            raise HTTPException(403, "The request's Origin is another site.")
        if path == "/health":
            return self._app
        if path == "/sign-in" and request.method == "POST":
            form = parse_qs((await request.body()).decode(errors="replace"))
            return self._sign_in(request, form.get("token", [""])[0])
        if path == "/" and "token" in request.query_params:
            return self._sign_in(request, request.query_params["token"])
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if (scheme.lower() == "bearer" and _same(token.strip(), admission.token)) or self._has_cookie(
            request
        ):
            _require_within(int(headers.get("content-length", 0)), limit)
            return self._app
        if "text/html" in headers.get("accept", ""):
            return self._sign_in_page("")
        raise HTTPException(
            401,
            "The token is missing or wrong. Send it as `Authorization: Bearer TOKEN`.",
            {"www-authenticate": "Bearer"},
        )

    def _has_cookie(self, request: Request) -> bool:
        return _same(request.cookies.get(_cookie_name(request), ""), self._admission.cookie)

    def _sign_in(self, request: Request, token: str) -> Response:
        if not (self._admission.opens(token.strip()) or self._has_cookie(request)):
            return self._sign_in_page("That token is wrong, or the link has expired.")
        response = RedirectResponse("/", 303)
        is_secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        holder = request.cookies.get(HOLDER_COOKIE, "")
        holder = holder if holder.isascii() and holder.isalnum() else secrets.token_hex(8)
        for name, value in ((_cookie_name(request), self._admission.cookie), (HOLDER_COOKIE, holder)):
            response.set_cookie(name, value, _COOKIE_SECONDS, secure=is_secure, httponly=True, samesite="lax")
        return response


def is_loopback(host: str) -> bool:
    return host in ("127.0.0.1", "localhost") or bool((address := _address(host)) and address.is_loopback)


def log_failure(error: Exception) -> str:
    """Log where it happened, but not its message, which may quote a row. Returns what to tell the user."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("rarekin").error("%s in rarekin serve:\n%s", type(error).__name__, frames)
    return f"rarekin met an unexpected {type(error).__name__}. The server's log says where."


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between the ports of a host, where other desks may run."""
    return f"rarekin_{request.scope['server'][1]}"


def _require_within(n_bytes: int, limit: int) -> None:
    if n_bytes > limit:
        raise HTTPException(
            413, f"The request is larger than the limit of {limit / 1e6:g} MB. Send it in parts."
        )


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))

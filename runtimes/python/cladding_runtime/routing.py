"""Answers probes and load requests, and passes every other request to its function."""

import asyncio
import json
import time
from typing import Optional
from urllib.parse import unquote

from . import logs
from .asgi import HAS_CALLER_LEFT, Message, Receive, Scope, Send, body_chunks, header, send_text
from .functions import Functions
from .settings import IS_BUILT_IN

CALLER_LEFT = 499
LOAD_WITH_VARIABLES_PATH = "/cladding/v1/specialize"
# The status that a message gives to a WebSocket's handshake.
HANDSHAKE_STATUS = {"websocket.accept": 101, "websocket.close": 403}


class Router:
    """The ASGI app that uvicorn serves."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = header(scope, b"x-fission-request-id") if IS_BUILT_IN else ""
        logs.current_request.set(None)
        # Cladding's router gives an id to each request. Such a request is for the function, whatever its path is.
        answer = None if request_id else await self._answer_own_route(scope, receive)
        if answer:
            return await send_text(scope, send, *answer)

        # ASGI reports a disconnect only through `receive`, which belongs to the app, so this asks uvicorn directly.
        connection = send.__self__
        scope[HAS_CALLER_LEFT] = lambda: getattr(connection, "disconnected", False)
        if request_id:
            send = RequestSummary(request_id, scope, send).send
        if IS_BUILT_IN:
            apply_forwarded_headers(scope)
        function = self._functions.get(header(scope, b"x-fission-function-uid"))
        if not function:
            return await send_text(scope, send, 500, "This pod does not hold the function.")
        await function(scope, receive, send)

    async def _answer_own_route(self, scope: Scope, receive: Receive) -> Optional[tuple[int, str]]:
        route = (scope.get("method"), scope["path"])
        if route == ("GET", "/healthz"):
            return 200, ""
        if route == ("POST", "/specialize"):
            return await self._functions.specialize({"filepath": "/userfunc/user"})
        if route == ("POST", "/v2/specialize") or (IS_BUILT_IN and route == ("POST", LOAD_WITH_VARIABLES_PATH)):
            body = b"".join([chunk async for chunk in body_chunks(receive)])
            load_request = json.loads(body)
            with logs.loading((load_request.get("FunctionMetadata") or {}).get("name", "")):
                return await self._functions.specialize(load_request)
        return None


def apply_forwarded_headers(scope: Scope) -> None:
    """Gives the request the caller's scheme and whole path. In ASGI, `path` begins with `root_path`."""
    if header(scope, b"x-forwarded-proto").lower().startswith(("https", "wss")):
        scope["scheme"] = "https" if scope["type"] == "http" else "wss"
    prefix = header(scope, b"x-forwarded-prefix").rstrip("/")
    scope["root_path"] = unquote(prefix)
    scope["path"] = scope["root_path"] + scope["path"]
    scope["raw_path"] = prefix.encode("latin-1") + scope["raw_path"]


class RequestSummary:
    """Starts the log of a request, and ends it with the request's status and duration."""

    def __init__(self, request_id: str, scope: Scope, send: Send) -> None:
        self._send = send
        self._request = f"{scope.get('method', 'GET')} {scope['raw_path'].decode('latin-1')}"
        self._has_caller_left = scope[HAS_CALLER_LEFT]
        self._status: Optional[int] = None
        self._started_at = time.monotonic()
        self._responded_at: Optional[float] = None
        self._log = logs.RequestLog(request_id, scope["headers"])
        logs.current_request.set(self._log)
        # The task ends after the app's background tasks, and after uvicorn has logged an exception.
        asyncio.current_task().add_done_callback(self._end)

    async def send(self, message: Message) -> None:
        if not self._status and not self._has_caller_left():
            self._status = message.get("status") or HANDSHAKE_STATUS.get(message["type"])
        await self._send(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self._responded_at = time.monotonic()

    def _end(self, _: asyncio.Task) -> None:
        status = self._status or (CALLER_LEFT if self._has_caller_left() else 500)
        duration = (self._responded_at or time.monotonic()) - self._started_at
        self._log.end(f"{self._request} {status} {duration * 1000:.0f} ms")

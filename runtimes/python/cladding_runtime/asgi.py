"""Defines the types of ASGI, and helpers for one request."""

from collections.abc import AsyncIterator, Awaitable
from typing import Any, Callable

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# A key of the scope. Its value is a function that returns whether the caller has closed the connection.
HAS_CALLER_LEFT = "cladding.has_caller_left"


def header(scope: Scope, name: bytes) -> str:
    """Returns the first value of a request header, or an empty string. `name` is in lower case."""
    for key, value in scope["headers"]:
        if key == name:
            return value.decode("latin-1")
    return ""


async def body_chunks(receive: Receive) -> AsyncIterator[bytes]:
    """Yields the request body. It ends early if the caller leaves."""
    has_more = True
    while has_more:
        message = await receive()
        has_more = message.get("more_body", False)
        yield message.get("body", b"")


def response_type(scope: Scope, part: str) -> str:
    """Returns the message type for the `start` or `body` of an HTTP response, which can also refuse a WebSocket."""
    return f"http.response.{part}" if scope["type"] == "http" else f"websocket.http.response.{part}"


async def send_text(scope: Scope, send: Send, status: int, text: str = "") -> None:
    body = text.encode(errors="replace")
    headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(body))]
    await send({"type": response_type(scope, "start"), "status": status, "headers": headers})
    await send({"type": response_type(scope, "body"), "body": body})

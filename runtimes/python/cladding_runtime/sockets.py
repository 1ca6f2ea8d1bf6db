"""Provides WebSockets: the protocol for uvicorn, and the sockets that a `main(ws, clients)` function receives."""

import asyncio
import contextlib
import functools
import io
import queue
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Callable, Optional, Union

from . import logs, threads, wsgi
from .asgi import App, Message, Receive, Scope, Send

if TYPE_CHECKING:
    from flask import Flask

NORMAL_CLOSURE = 1000
GOING_AWAY = 1001
INTERNAL_ERROR = 1011
# The packages that `protocol_class` imports.
PROTOCOL_PACKAGES = {"uvicorn", "wsproto", "h11"}

Data = Union[str, bytes]


@functools.cache
def protocol_class() -> type:
    """Returns uvicorn's WebSocket protocol. It is imported on first use, which saves memory in most pods."""
    from uvicorn.protocols.websockets.wsproto_impl import WSProtocol

    return WSProtocol


class Socket:
    """The WebSocket that a function receives. Once it is closed, `send` does nothing and `receive` returns None."""

    def __init__(self, send: Send) -> None:
        self.closed = False
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._received: queue.SimpleQueue[Optional[Data]] = queue.SimpleQueue()

    def receive(self, timeout: Optional[float] = None) -> Optional[Data]:
        with contextlib.suppress(queue.Empty):
            return self._received.get(block=not self.closed, timeout=timeout)

    def receive_nowait(self) -> Optional[Data]:
        return self.receive(0)

    def send(self, message: Data) -> None:
        data = {"bytes": message} if isinstance(message, bytes) else {"text": str(message)}
        self._wait_for(self._send_if_open({"type": "websocket.send", **data}))

    def close(self, status: Optional[int] = None) -> None:
        self._wait_for(self._close(status or NORMAL_CLOSURE))

    def _wait_for(self, coroutine: Coroutine) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _send_if_open(self, message: Message) -> None:
        if not self.closed:
            # Uvicorn raises these if the socket has just been closed.
            with contextlib.suppress(OSError, RuntimeError):
                await self._send(message)

    async def _close(self, status: int) -> None:
        await self._send_if_open({"type": "websocket.close", "code": status})
        self._mark_closed()

    async def _read(self, receive: Receive) -> None:
        while (message := await receive())["type"] != "websocket.disconnect":
            if message["type"] == "websocket.receive":
                self._received.put(message.get("text", message.get("bytes")))
        self._mark_closed()

    def _mark_closed(self) -> None:
        self.closed = True
        self._received.put(None)


open_sockets: set[Socket] = set()


async def close_all() -> None:
    await asyncio.gather(*(socket._close(GOING_AWAY) for socket in open_sockets))


def with_sockets(serve_http: App, function: Callable, flask_app: "Flask") -> App:
    """Returns an app that calls `function(ws, clients)` for a WebSocket, on a thread of its own."""
    clients: list[Socket] = []

    def call(socket: Socket, scope: Scope) -> int:
        with flask_app.request_context(wsgi.environ_of(scope, io.BytesIO())):
            try:
                function(socket, clients)
                return NORMAL_CLOSURE
            except (Exception, SystemExit):
                logs.logger.exception("The function has failed")
                return INTERNAL_ERROR

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            return await serve_http(scope, receive, send)
        await send({"type": "websocket.accept"})
        socket = Socket(send)
        reader = asyncio.create_task(socket._read(receive))
        clients.append(socket)
        open_sockets.add(socket)
        try:
            await socket._close(await asyncio.wrap_future(threads.pool.submit(call, socket, scope)))
        finally:
            clients.remove(socket)
            open_sockets.remove(socket)
            reader.cancel()

    return serve

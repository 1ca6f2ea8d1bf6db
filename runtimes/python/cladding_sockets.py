"""Serves WebSockets beside HTTP, for functions written as `main(ws, clients)`. Waitress cannot hand over a socket."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Callable, Optional, Union

import simple_websocket
from flask import Flask
from werkzeug.serving import WSGIRequestHandler, make_server

GOING_AWAY = 1001
INTERNAL_ERROR = 1011

Message = Union[str, bytes]


class Socket:
    """What a function is given. Once it is closed, sending does nothing and receiving gives None."""

    def __init__(self, environ: dict) -> None:
        self._connection = simple_websocket.Server(environ)
        # Other clients' threads send to it too.
        self._sending = threading.Lock()

    @property
    def closed(self) -> bool:
        return not self._connection.connected

    def receive(self, timeout: Optional[float] = None) -> Optional[Message]:
        with contextlib.suppress(simple_websocket.ConnectionClosed):
            return self._connection.receive(timeout)

    def receive_nowait(self) -> Optional[Message]:
        return self.receive(0)

    def send(self, message: Message) -> None:
        with self._sending, contextlib.suppress(simple_websocket.ConnectionClosed, OSError):
            self._connection.send(message)

    def close(self, status: Optional[int] = None) -> None:
        with self._sending, contextlib.suppress(simple_websocket.ConnectionClosed, OSError):
            self._connection.close(status)


def server_for(
    app: Flask, application: Callable, address: tuple[str, int], requested_function: Callable[[], Optional[Callable]]
) -> tuple[Callable[[], None], Callable[[], None]]:
    """Gives the way to run it, and the way to close its sockets and wait for its requests."""
    clients: dict[Callable, list[Socket]] = defaultdict(list)
    busy: set[WSGIRequestHandler] = set()

    class Handler(WSGIRequestHandler):
        def run_wsgi(self) -> None:
            busy.add(self)
            try:
                super().run_wsgi()
            finally:
                busy.discard(self)

        def log_request(self, *_: object) -> None:
            """The router keeps the access log, and a query can hold a secret."""

    def converse(function: Callable, socket: Socket) -> None:
        clients[function].append(socket)
        try:
            function(socket, clients[function])
            socket.close()
        except Exception:
            app.logger.exception("The function has failed")
            socket.close(INTERNAL_ERROR)
        finally:
            clients[function].remove(socket)

    def dispatch(environ: dict, start_response: Callable) -> Iterable[bytes]:
        if environ.get("HTTP_UPGRADE", "").lower() == "websocket":
            with app.request_context(environ):
                function = requested_function()
                if function:
                    converse(function, Socket(environ))
                    # The one way to tell the server that it must not write an answer of its own.
                    raise ConnectionError
        return application(environ, start_response)

    def wind_down() -> None:
        for socket in [each for sockets in list(clients.values()) for each in sockets]:
            socket.close(GOING_AWAY)
        while busy:
            time.sleep(0.05)

    return make_server(*address, dispatch, threaded=True, request_handler=Handler).serve_forever, wind_down

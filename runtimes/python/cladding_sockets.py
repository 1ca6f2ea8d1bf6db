"""Serves WebSockets and HTTP for `main(ws, clients)` functions. It uses Werkzeug, as Waitress cannot upgrade."""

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
    """The WebSocket that a function receives. Once it is closed, `send` does nothing and `receive` returns None."""

    def __init__(self, environ: dict) -> None:
        self._connection = simple_websocket.Server(environ)
        # The threads of other clients also send on this socket.
        self._send_lock = threading.Lock()

    @property
    def closed(self) -> bool:
        return not self._connection.connected

    def receive(self, timeout: Optional[float] = None) -> Optional[Message]:
        with contextlib.suppress(simple_websocket.ConnectionClosed):
            return self._connection.receive(timeout)

    def receive_nowait(self) -> Optional[Message]:
        return self.receive(0)

    def send(self, message: Message) -> None:
        with self._send_lock, contextlib.suppress(simple_websocket.ConnectionClosed, OSError):
            self._connection.send(message)

    def close(self, status: Optional[int] = None) -> None:
        with self._send_lock, contextlib.suppress(simple_websocket.ConnectionClosed, OSError):
            self._connection.close(status)


def server_for(
    app: Flask, application: Callable, address: tuple[str, int], requested_function: Callable[[], Optional[Callable]]
) -> tuple[Callable[[], None], Callable[[], None]]:
    """Returns two functions: one runs the server, and the other closes its sockets and waits for its requests."""
    clients: dict[Callable, list[Socket]] = defaultdict(list)
    active_requests: set[WSGIRequestHandler] = set()

    class Handler(WSGIRequestHandler):
        def run_wsgi(self) -> None:
            active_requests.add(self)
            try:
                super().run_wsgi()
            finally:
                active_requests.discard(self)

        def log_request(self, *_: object) -> None:
            """Logs nothing. The router writes the access log, and a query can contain a secret."""

    def handle_socket(function: Callable, socket: Socket) -> None:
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
                    handle_socket(function, Socket(environ))
                    # This is the only way to stop Werkzeug from writing an HTTP response.
                    raise ConnectionError
        return application(environ, start_response)

    def drain() -> None:
        for socket in [each for sockets in list(clients.values()) for each in sockets]:
            socket.close(GOING_AWAY)
        while active_requests:
            time.sleep(0.05)

    return make_server(*address, dispatch, threaded=True, request_handler=Handler).serve_forever, drain

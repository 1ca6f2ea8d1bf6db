"""Starts the Python runtime. cladding_runtime/__init__.py describes its design."""

import asyncio
import os
import signal
import socket
import sys
import traceback
from typing import NoReturn, Optional

import uvicorn
import uvicorn.lifespan.off
import uvicorn.protocols.http.httptools_impl
from cladding_runtime import flask_function, fork_server, logs, sockets, threads
from cladding_runtime.functions import Functions
from cladding_runtime.routing import Router
from cladding_runtime.settings import HOST, PORT, WORKERS_VARIABLE

# The router closes its idle connections. If the runtime did so, it could close one as a request arrives.
KEEP_ALIVE_SECONDS = 365 * 24 * 3600


class Server(uvicorn.Server):
    """Serves until `stopping` is cancelled, and then waits for every request, even if its caller has left."""

    def __init__(self, router: Router, stopping: asyncio.Future) -> None:
        self._stopping = stopping
        config = uvicorn.Config(
            router,
            host=HOST,
            port=PORT,
            http="httptools",
            ws=lambda **settings: sockets.protocol_class()(**settings),
            # Each app has a lifespan of its own.
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            # With pings, uvicorn would close the WebSocket of a client that is not reading.
            ws_ping_interval=None,
        )
        # Without this, a request can see the context variables of the previous request on its connection.
        config.reset_contextvars = sys.version_info >= (3, 11)
        super().__init__(config)

    async def main_loop(self) -> None:
        """Replaces uvicorn's loop, which wakes an idle pod ten times a second."""
        while not self._stopping.done():
            await asyncio.wait([self._stopping], timeout=threads.SIGNAL_CHECK_SECONDS)
        await sockets.close_all()


async def serve(stopping: asyncio.Future, listeners: Optional[list[socket.socket]]) -> NoReturn:
    status = 0
    try:
        functions = Functions()
        await Server(Router(functions), stopping).serve(listeners)
        await functions.stop()
    except BaseException:
        traceback.print_exc()
        status = 1
    logs.flush()
    # A normal exit would wait for the threads that functions have started.
    os._exit(status)


def main() -> None:
    # Importing Flask would otherwise be part of the cold start.
    flask_function.flask_app()
    listeners = [fork_server.serve()] if WORKERS_VARIABLE in os.environ else None
    logs.set_up()
    loop = asyncio.new_event_loop()
    stopping = loop.create_future()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stopping.cancel))
    # `multiprocessing` stops its workers with SIGTERM, so a forked process needs the default handler.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threads.run_forever(loop, serve(stopping, listeners))


if __name__ == "__main__":
    main()

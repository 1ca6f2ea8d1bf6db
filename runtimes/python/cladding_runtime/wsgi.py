"""
Serves a WSGI app as an ASGI app. The adapters of uvicorn, asgiref and a2wsgi do not fit, because they cannot choose the
thread for each request.
"""

import asyncio
import sys
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Callable, Optional
from urllib.parse import unquote_to_bytes
from wsgiref.util import FileWrapper, is_hop_by_hop

from . import threads
from .asgi import HAS_CALLER_LEFT, App, Receive, Scope, Send, body_chunks, header, response_type, send_text

WsgiApp = Callable[[dict, Callable], Iterable[bytes]]

MAX_BODY_BYTES = 1024**3
# A larger request body goes to a temporary file.
MAX_BODY_BYTES_IN_MEMORY = 512 * 1024
FILE_CHUNK_BYTES = 256 * 1024
# How long the end of a response waits for the app's clean-up, so that the caller's next request finds the thread idle.
CLEAN_UP_SECONDS = 0.05


def as_asgi(app: WsgiApp, choose_executor: Callable[[], Executor]) -> App:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        # The whole body is read first. A slow upload then holds no thread, and Django needs the length.
        with SpooledTemporaryFile(MAX_BODY_BYTES_IN_MEMORY) as body:
            if scope["type"] == "http" and not await read_body(scope, receive, body):
                return await send_text(scope, send, 413, "The request body is larger than 1 GiB.")
            await Response(scope, send).produce(app, environ_of(scope, body), choose_executor())

    return serve


async def read_body(scope: Scope, receive: Receive, file: IO[bytes]) -> bool:
    """Writes the request body to the file. Returns false if it is too large."""
    if int(header(scope, b"content-length") or 0) > MAX_BODY_BYTES:
        return False
    async for chunk in body_chunks(receive):
        file.write(chunk)
        if file.tell() > MAX_BODY_BYTES:
            return False
    return True


def environ_of(scope: Scope, body: IO[bytes]) -> dict[str, Any]:
    """Returns the WSGI form of a request. `body` is at its end."""
    script_name = scope["root_path"].encode()
    environ = {
        "REQUEST_METHOD": scope.get("method", "GET"),
        "SCRIPT_NAME": script_name.decode("latin-1"),
        "PATH_INFO": unquote_to_bytes(scope["raw_path"]).removeprefix(script_name).decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "REQUEST_URI": b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode("latin-1"),
        "SERVER_NAME": scope["server"][0],
        "SERVER_PORT": str(scope["server"][1]),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "REMOTE_ADDR": scope["client"][0] if scope["client"] else "",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope["scheme"].replace("ws", "http"),
        "wsgi.input": body,
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.file_wrapper": lambda file, _=None: FileWrapper(file, FILE_CHUNK_BYTES),
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    for name, value in scope["headers"]:
        # WSGI spells `-` as `_`, so a name with `_` could pass for a header that the router sets.
        if b"_" in name or name == b"transfer-encoding":
            continue
        key = name.decode("latin-1").upper().replace("-", "_")
        key = key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
        earlier = environ[key] + ("; " if name == b"cookie" else ", ") if key in environ else ""
        environ[key] = earlier + value.decode("latin-1")
    if body.tell():
        environ["CONTENT_LENGTH"] = str(body.tell())
    body.seek(0)
    return environ


class Response:
    """The response to one request. The app produces it on a thread, and the event loop sends it."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._scope = scope
        self._send = send
        self._has_caller_left = scope[HAS_CALLER_LEFT]
        self._loop = asyncio.get_running_loop()
        self._last_chunk: Future[bytes] = Future()
        self._status = 0
        self._headers: list[tuple[bytes, bytes]] = []
        self._has_started = False
        self._bytes_left = float("inf")

    async def produce(self, app: WsgiApp, environ: dict, executor: Executor) -> None:
        job = threads.submit(executor, lambda: self._run(app, environ))
        # Most jobs end within this time, and so wake the loop only once.
        await threads.wait(job, CLEAN_UP_SECONDS)
        if not job.done():
            job.add_done_callback(lambda _: self._last_chunk.cancel())
            await threads.wait(self._last_chunk)
            await threads.wait(job, CLEAN_UP_SECONDS)
        if self._last_chunk.done() and not self._last_chunk.cancelled():
            await self._send_chunk(self._last_chunk.result(), has_more=False)
        await threads.wait(job)
        job.result()

    def _run(self, app: WsgiApp, environ: dict) -> None:
        if self._has_caller_left():
            return
        chunks = app(environ, self._start_response)
        try:
            self._last_chunk.set_result(self._write_all_but_last(chunks))
        finally:
            if hasattr(chunks, "close"):
                chunks.close()

    def _write_all_but_last(self, chunks: Iterable[bytes]) -> bytes:
        """Returns the chunk that completes the Content-Length, or an empty one if there is no such header."""
        for chunk in chunks:
            if len(chunk) >= self._bytes_left:
                return chunk[: self._bytes_left]
            if self._has_caller_left():
                break
            self._write(chunk)
        return b""

    def _start_response(self, status: str, headers: list, exc_info: Optional[tuple] = None) -> Callable[[bytes], None]:
        if exc_info and self._has_started:
            raise exc_info[1]
        self._status = int(status[:3])
        # Event streams and proxied responses often have hop-by-hop headers, which only the server may set.
        kept = [(name.lower(), value) for name, value in headers if not is_hop_by_hop(name)]
        self._headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in kept]
        self._bytes_left = next((int(value) for name, value in kept if name == "content-length"), float("inf"))
        return self._write

    def _write(self, chunk: bytes) -> None:
        if chunk:
            self._bytes_left -= len(chunk)
            asyncio.run_coroutine_threadsafe(self._send_chunk(chunk, has_more=True), self._loop).result()

    async def _send_chunk(self, chunk: bytes, has_more: bool) -> None:
        scope = self._scope
        if not self._has_started:
            self._has_started = True
            await self._send({"type": response_type(scope, "start"), "status": self._status, "headers": self._headers})
        await self._send({"type": response_type(scope, "body"), "body": chunk, "more_body": has_more})

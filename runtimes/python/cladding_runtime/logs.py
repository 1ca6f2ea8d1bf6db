"""Sets up logging, and marks each line that a request prints with its id, as src/api/request-log.ts defines."""

import contextlib
import copy
import functools
import io
import json
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Callable, Optional, TextIO, TypeVar

import uvicorn

from .settings import IS_BUILT_IN

T = TypeVar("T")
Headers = Sequence[tuple[bytes, bytes]]

STDOUT = 1
LOG_FORMAT = "%(levelname)s %(message)s"
JSON_OBJECT = re.compile(rb'\{\s*".*\}\s*', re.DOTALL)
# Text that has no line end is written as a line when it reaches this size.
MAX_UNFINISHED_BYTES = 64 * 1024

# This is also the logger of the Flask app, which a function gets as `current_app.logger`.
logger = logging.getLogger("server")
# A pipe mixes large writes from several threads.
write_lock = threading.RLock()


class RequestLog:
    """Writes the output of one request in whole lines. With an empty id, it writes the lines unchanged."""

    def __init__(self, request_id: str = "", headers: Headers = ()) -> None:
        # `invoke` finds the request's headers here, because the log follows a request to its threads and tasks.
        self.headers = headers
        self.has_ended = False
        self._id = request_id
        # The text after the last line end, for each file descriptor and thread. `print` writes a line in several parts.
        self._unfinished: dict[tuple[int, int], bytes] = {}

    def write(self, file: int, data: bytes) -> None:
        key = (file, threading.get_ident())
        *lines, rest = (self._unfinished.pop(key, b"") + data).split(b"\n")
        if len(rest) >= MAX_UNFINISHED_BYTES:
            lines.append(rest)
        elif rest:
            self._unfinished[key] = rest
        if lines:
            self._write_lines(file, lines)

    def flush(self) -> None:
        while self._unfinished:
            (file, _), rest = self._unfinished.popitem()
            self._write_lines(file, [rest])

    # A task can print after its request has ended.
    __del__ = flush

    def end(self, summary: str) -> None:
        self.has_ended = True
        self.flush()
        self._write_lines(STDOUT, [summary.encode()])

    def _write_lines(self, file: int, lines: list[bytes]) -> None:
        data = b"".join(self._with_id(line) + b"\n" for line in lines)
        with write_lock:
            while data:
                data = data[os.write(file, data) :]

    def _with_id(self, line: bytes) -> bytes:
        if not self._id:
            return line
        if JSON_OBJECT.fullmatch(line):
            field = b"claddingRequestId" if has_own_id(line) else b"requestId"
            return b'{"%s":%s,%s' % (field, json.dumps(self._id).encode(), line[1:])
        return b"[%s] %s" % (self._id.encode(), line)


def has_own_id(line: bytes) -> bool:
    try:
        return b'"requestId"' in line and "requestId" in json.loads(line.decode("latin-1"))
    except (ValueError, RecursionError):
        return False


outside_requests = RequestLog()
current_request: ContextVar[Optional[RequestLog]] = ContextVar("current_request", default=None)


def current_log() -> RequestLog:
    if log := current_request.get():
        return log
    # A thread may go on to work for other requests, so it keeps the id only while its own request lasts.
    log = getattr(threading.current_thread(), "_cladding_log", outside_requests)
    return outside_requests if log.has_ended else log


def served_headers() -> Headers:
    """Returns the headers of the request that has started the running code, even if that request has ended."""
    return (current_request.get() or getattr(threading.current_thread(), "_cladding_log", outside_requests)).headers


@contextlib.contextmanager
def loading(function_name: str) -> Iterator[None]:
    """Lets a function's code, and the background work that it starts, use `invoke` while it loads."""
    # The copy shares its unfinished lines with the original.
    log, name = copy.copy(outside_requests), (b"x-fission-function-name", function_name.encode())
    log.headers = [name, (b"x-fission-auth-loading", b"true")]
    current_request.set(log)
    try:
        yield
    finally:
        log.headers = [name]


def with_current_log(job: Callable[[], T]) -> Callable[[], T]:
    """Returns a job that prints with the current request's id, on whichever thread it runs."""
    log = current_log()

    def run() -> T:
        token = current_request.set(log)
        try:
            return job()
        finally:
            current_request.reset(token)

    return run


def flush() -> None:
    outside_requests.flush()


class RequestOutput(io.RawIOBase):
    """The bytes below `sys.stdout` or `sys.stderr`."""

    def __init__(self, stream: TextIO) -> None:
        self._file = stream.fileno()
        self.name = stream.name

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file

    def write(self, data: bytes) -> int:
        current_log().write(self._file, bytes(data))
        return len(data)


def marking_lines(stream: TextIO) -> TextIO:
    return io.TextIOWrapper(RequestOutput(stream), "utf-8", "backslashreplace", write_through=True)


def pass_log_to_threads() -> None:
    """Makes new threads and thread pools print with the request's id. They do not inherit context variables."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_with_log(thread: threading.Thread) -> None:
        thread._cladding_log = current_log()
        start(thread)

    def submit_with_log(executor: ThreadPoolExecutor, job: Callable, /, *args: object, **kwargs: object) -> Future:
        return submit(executor, with_current_log(functools.partial(job, *args, **kwargs)))

    threading.Thread.start = start_with_log
    ThreadPoolExecutor.submit = submit_with_log


def renew_write_lock() -> None:
    """Replaces the lock in a forked process, where the thread that holds it does not exist."""
    global write_lock
    write_lock = threading.RLock()


def is_worth_logging(record: logging.LogRecord) -> bool:
    """Returns false for uvicorn's own notices, which include queries. Apps also use uvicorn's logger."""
    return record.levelno >= logging.WARNING or not record.pathname.startswith(uvicorn.__path__[0])


def set_up() -> None:
    """Configures logging. The root logger gets no handler, so that a function can configure it as it loads."""
    if IS_BUILT_IN:
        sys.stdout, sys.stderr = marking_lines(sys.stdout), marking_lines(sys.stderr)
        pass_log_to_threads()
        os.register_at_fork(after_in_child=renew_write_lock)
    logging.getLogger().setLevel(logging.INFO)
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    for each in (logger, logging.getLogger("uvicorn")):
        each.handlers = [handler]
        each.propagate = False
    logger.setLevel(logging.DEBUG)
    logging.getLogger("uvicorn.error").addFilter(is_worth_logging)
    set_up_sentry()


def set_up_sentry() -> None:
    if os.environ.get("SENTRY_DSN"):
        import sentry_sdk

        # The SDK reads SENTRY_DSN and SENTRY_RELEASE, and detects Flask.
        sentry_sdk.init()


def set_up_root_logger() -> None:
    """Gives the root logger a handler, unless the function has done so as it loaded."""
    logging.basicConfig(stream=sys.stdout, format=LOG_FORMAT)

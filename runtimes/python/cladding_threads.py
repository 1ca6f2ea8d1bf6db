"""Decides which thread runs a function.

Fission's python-env loads and calls a function on the main thread, and functions rely on that for a sqlite3
connection, `signal.alarm` or asyncio's event loop. This runtime also uses the main thread, unless it is busy.
"""

import gc
import queue
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Callable, TypeVar

from waitress.task import Task, ThreadedTaskDispatcher

T = TypeVar("T")

# A WSGI environ key. It is true if the response body is generated while it is sent, which runs the function's code.
STREAMED = "cladding.streamed"


class Worker:
    """Runs jobs one at a time, on the thread that calls `work`."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue = queue.SimpleQueue()
        self._results: queue.SimpleQueue = queue.SimpleQueue()
        self._in_use = threading.Lock()

    def work(self) -> None:
        while True:
            try:
                # Signal handlers run only on this thread. Without a timeout, a signal just before the wait is missed.
                job = self._jobs.get(timeout=1)
            except queue.Empty:
                continue
            if job is None:
                return
            try:
                self._results.put((job(), None))
            except BaseException as error:
                self._results.put((None, error))

    def start(self) -> "Worker":
        threading.Thread(target=self.work, daemon=True).start()
        return self

    def stop(self) -> None:
        self._jobs.put(None)

    def serve(self, app: Callable, environ: dict, start_response: Callable, timeout: float) -> Iterable[bytes]:
        """Calls a WSGI app on the worker's thread, or on the caller's if the worker is busy for `timeout` seconds."""
        if not self._in_use.acquire(timeout=timeout):
            return app(environ, start_response)
        try:
            body = self.run(lambda: app(environ, start_response))
        except BaseException:
            self._in_use.release()
            raise
        if environ.get(STREAMED):
            return self._stream(body)
        # Release before the response is sent, so that the worker is free for the client's next request.
        self._in_use.release()
        return body

    def _stream(self, body: Iterable[bytes]) -> Iterator[bytes]:
        try:
            chunks = iter(body)
            while (chunk := self.run(lambda: next(chunks, None))) is not None:
                yield chunk
        finally:
            try:
                self.run(getattr(body, "close", lambda: None))
            finally:
                self._in_use.release()

    def run(self, job: Callable[[], T]) -> T:
        """Runs a job and returns its result. The caller must be the worker's only user."""
        self._jobs.put(job)
        result, error = self._results.get()
        if error:
            raise error
        return result


def thread_bound_connections() -> set[int]:
    """Returns the ids of the open sqlite3 connections that cannot be used from another thread."""
    sqlite3: Any = sys.modules.get("sqlite3")
    if not hasattr(sqlite3, "Connection"):
        return set()
    connections = [each for each in gc.get_objects() if issubclass(type(each), sqlite3.Connection)]
    bound = set()

    def try_each() -> None:
        for connection in connections:
            try:
                connection.cursor()
            except sqlite3.ProgrammingError as error:
                if "thread" in str(error):
                    bound.add(id(connection))

    other = threading.Thread(target=try_each)
    other.start()
    other.join()
    return bound


class GrowingDispatcher(ThreadedTaskDispatcher):
    """Starts a thread when none is idle. The router and the connection limit bound the number of threads."""

    def add_task(self, task: Task) -> None:
        with self.lock:
            is_busy = self.active_count + len(self.queue) >= len(self.threads)
        if is_busy:
            self.set_thread_count(len(self.threads) + 1)
        super().add_task(task)

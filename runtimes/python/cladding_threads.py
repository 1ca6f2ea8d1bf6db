"""Decides which thread runs a function.

Fission's python-env loads and calls a function on the main thread, and functions count on that: for a sqlite3
connection, `signal.alarm` or asyncio's event loop. So do we, and only calls that overlap another get other threads.
"""

import gc
import queue
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Callable, TypeVar

from waitress.task import Task, ThreadedTaskDispatcher

T = TypeVar("T")

# In a request's environ: its body is made while it is sent, so the function's code has yet to run.
STREAMED = "cladding.streamed"


class Worker:
    """Takes jobs for the thread that calls `work`, one at a time."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue = queue.SimpleQueue()
        self._results: queue.SimpleQueue = queue.SimpleQueue()
        self._taken = threading.Lock()

    def work(self) -> None:
        while True:
            try:
                # A signal's handler runs only on this thread, and one that comes just before the wait does not end it.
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

    def serve(self, app: Callable, environ: dict, start_response: Callable, patience: float) -> Iterable[bytes]:
        """Calls a WSGI app on its thread, or on this one if that is not free within `patience` seconds."""
        if not self._taken.acquire(timeout=patience):
            return app(environ, start_response)
        try:
            body = self.run(lambda: app(environ, start_response))
        except BaseException:
            self._taken.release()
            raise
        if environ.get(STREAMED):
            return self._stream(body)
        # Before the answer is sent, so that the caller's next request finds it free.
        self._taken.release()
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
                self._taken.release()

    def run(self, job: Callable[[], T]) -> T:
        """For a caller that has the worker to itself."""
        self._jobs.put(job)
        result, error = self._results.get()
        if error:
            raise error
        return result


def thread_bound_connections() -> set[int]:
    """The ids of the open sqlite3 connections that refuse a new thread."""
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
    """Starts a thread when a request finds none idle. The router and the limit on connections bound their number."""

    def add_task(self, task: Task) -> None:
        with self.lock:
            is_busy = self.active_count + len(self.queue) >= len(self.threads)
        if is_busy:
            self.set_thread_count(len(self.threads) + 1)
        super().add_task(task)

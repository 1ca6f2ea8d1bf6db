"""Decides which thread runs what. Some code works only on the main thread, or on the thread that has loaded it."""

import asyncio
import contextlib
import gc
import queue
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, Callable, NoReturn, Optional

from . import logs
from .settings import ONE_THREAD

MAX_THREADS = 1000
# Signal handlers run only on the main thread, and a signal that another thread receives does not wake it.
SIGNAL_CHECK_SECONDS = 1


class MainThread(Executor):
    """Runs jobs one at a time on the main thread."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue = queue.SimpleQueue()
        self._unfinished: set[Future] = set()

    def is_idle(self) -> bool:
        return not self._unfinished

    def submit(self, job: Callable[[], object]) -> Future:
        future: Future = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._jobs.put((future, job))
        return future

    def work(self) -> NoReturn:
        while True:
            with contextlib.suppress(queue.Empty):
                self._run(*self._jobs.get(timeout=SIGNAL_CHECK_SECONDS))

    @staticmethod
    def _run(future: Future, job: Callable[[], object]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


main_thread = MainThread()
# The pool starts a thread only when none is idle.
pool = ThreadPoolExecutor(MAX_THREADS)


def executor_for_request(pinned: Optional[Executor] = None) -> Executor:
    """Returns where a request to a plain function or a WSGI app runs. `pinned` is the thread that the code needs."""
    return pinned or (main_thread if ONE_THREAD or main_thread.is_idle() else pool)


def submit(executor: Executor, job: Callable[[], object]) -> Future:
    """Starts a job for the current request."""

    def run() -> object:
        try:
            return job()
        except StopIteration as error:
            # A coroutine cannot raise this exception. Python would replace it, and lose the line that it came from.
            raise RuntimeError("StopIteration").with_traceback(error.__traceback__) from None

    return executor.submit(logs.with_current_log(run))


async def wait(job: Future, timeout: Optional[float] = None) -> None:
    """Waits until a job is done, or for `timeout` seconds. It takes fewer turns of the loop than `asyncio.wait`."""
    if job.done():
        return
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    job.add_done_callback(lambda _: loop.call_soon_threadsafe(woken.set))
    timer = timeout and loop.call_later(timeout, woken.set)
    await woken.wait()
    if timer:
        timer.cancel()


def run_forever(loop: asyncio.AbstractEventLoop, server: Coroutine) -> NoReturn:
    """Runs the server on the loop, on a second thread. The calling thread, which is the main one, runs jobs."""
    # The default for `asyncio.to_thread` has only a few threads for each core.
    loop.set_default_executor(ThreadPoolExecutor(MAX_THREADS))

    def run_until_stopped() -> None:
        while True:
            # When a task calls `exit()`, asyncio fails that task and also raises the exception here.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                return loop.run_forever()

    def alternate() -> NoReturn:
        while True:
            run_until_stopped()
            main_thread.submit(run_until_stopped).result()

    task = loop.create_task(server)  # noqa: F841 (the loop keeps only a weak reference)
    threading.Thread(target=alternate, daemon=True).start()
    main_thread.work()


async def move_event_loop() -> None:
    """Moves the running event loop to the main thread, or back if it is there."""
    asyncio.get_running_loop().stop()
    await asyncio.sleep(0)


def raise_anyio_thread_limit() -> None:
    """Lets FastAPI and Starlette run as many `def` endpoints at once as the router sends. Their default is 40."""
    if "anyio" in sys.modules:
        from anyio import to_thread

        to_thread.current_default_thread_limiter().total_tokens = MAX_THREADS


def thread_bound_connections() -> set[int]:
    """Returns the ids of the open sqlite3 connections that cannot be used from another thread."""
    sqlite3: Any = sys.modules.get("sqlite3")
    if not hasattr(sqlite3, "Connection"):
        return set()
    objects = gc.get_objects()
    if sys.version_info < (3, 10):
        # The garbage collector does not list connections here, but it lists what refers to them.
        objects = gc.get_referents(*objects)
    connections = [each for each in objects if issubclass(type(each), sqlite3.Connection)]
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

"""Loads functions, and holds those of this pod."""

import asyncio
import os
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Optional

from . import entry_point, flask_function, imports, load_errors, logs, sockets, threads, variables, wsgi
from .asgi import App, Receive, Scope, Send
from .entry_point import Kind
from .lifespan import AsgiApp
from .settings import ONE_THREAD, SOCKET_FUNCTIONS, USERFUNC_DIR

if TYPE_CHECKING:
    from flask import Flask

# The key of a pod's only function. If the Environment allows `infinite`, each function has its UID as the key.
SINGLE = ""
# How many seconds a load waits for the main thread, in a pod that is serving other functions.
LOAD_WAIT_SECONDS = 1
STOP_CHECK_SECONDS = 0.05


class Code(NamedTuple):
    """A function's imported code."""

    entry: Callable
    kind: Kind
    flask_app: "Flask"
    needs_its_thread: bool


class Function:
    """A loaded function of any kind, as an ASGI app."""

    def __init__(self, app: App, load_request: dict[str, Any]) -> None:
        self.load_request = load_request
        self._app = app
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._requests += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests -= 1

    async def stop(self) -> None:
        while self._requests:
            await asyncio.sleep(STOP_CHECK_SECONDS)
        if isinstance(self._app, AsgiApp):
            await self._app.stop()


class Functions:
    def __init__(self) -> None:
        self._functions: dict[str, Function] = {}
        self._loading = asyncio.Lock()
        self._stopping: set[asyncio.Task] = set()

    def get(self, uid: str) -> Optional[Function]:
        return self._functions.get(SINGLE) or self._functions.get(uid)

    async def specialize(self, load_request: dict[str, Any]) -> tuple[int, str]:
        """Loads a function, and returns the status and text of the response."""
        uid = (load_request.get("FunctionMetadata") or {}).get("uid") or SINGLE
        path = PurePosixPath(os.path.normpath(load_request.get("filepath", "")))
        key = uid if path.name.startswith(f"{uid}-") else SINGLE
        async with self._loading:
            single = self._functions.get(SINGLE)
            # Fission's fetcher repeats its request after a restart, and its pod is not ready until that succeeds.
            if single and uid != SINGLE and load_request == single.load_request:
                return 200, ""
            if single or (key == SINGLE and self._functions):
                return 400, "This pod already holds a function."
            # This request is not signed, so it may load code only from the folder that the fetcher writes.
            if not path.is_relative_to("/userfunc"):
                return 400, "filepath must lie in /userfunc."
            code = USERFUNC_DIR / path.relative_to("/userfunc")
            given = variables.read_for(code)
            try:
                variables.set_all(given)
                app = await load(code, (load_request.get("functionName") or "").strip(), is_alone=key == SINGLE)
            except (Exception, SystemExit) as error:
                load_errors.log(error, code, list(given.values()))
                return 500, load_errors.describe(error, code)
            finally:
                logs.flush()
            self._retire(key)
            self._functions[key] = Function(app, load_request)
            return 200, ""

    async def stop(self) -> None:
        for key in list(self._functions):
            self._retire(key)
        await asyncio.gather(*self._stopping)

    def _retire(self, key: str) -> None:
        if function := self._functions.pop(key, None):
            task = asyncio.create_task(function.stop())
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)


async def load(path: Path, entry: str, is_alone: bool) -> App:
    code, thread = await import_on_thread(lambda: import_code(path, entry))
    logs.set_up_root_logger()
    if code.kind in (Kind.FUNCTION, Kind.WSGI):
        return sync_app(code, thread)
    # The code then runs on the thread that has imported it. In a shared pod, other functions need that thread.
    if is_alone:
        await threads.move_event_loop()
    try:
        return await async_app(code)
    except BaseException:
        if is_alone:
            await threads.move_event_loop()
        raise


async def import_on_thread(job: Callable[[], Code]) -> tuple[Code, Executor]:
    """Imports on the main thread, or on a new thread if that stays busy. The new thread ends with its executor."""
    thread: Executor = threads.main_thread
    future = threads.submit(thread, job)
    await threads.wait(future, None if ONE_THREAD else LOAD_WAIT_SECONDS)
    if future.cancel():
        thread = ThreadPoolExecutor(1)
        future = threads.submit(thread, job)
    await threads.wait(future)
    return future.result(), thread


def import_code(path: Path, entry: str) -> Code:
    earlier = threads.thread_bound_connections()
    if path.is_dir():
        imports.add_archive(path)
    flask_app = flask_function.flask_app()
    # Code may use Flask's `current_app` as it loads.
    with flask_app.app_context():
        found, kind = entry_point.find(path, entry)
    return Code(found, kind, flask_app, needs_its_thread=bool(threads.thread_bound_connections() - earlier))


def sync_app(code: Code, thread: Executor) -> App:
    pinned = thread if code.needs_its_thread else None
    if pinned:
        logs.logger.info("The function keeps a sqlite3 connection, so it takes one call at a time.")
    is_app = code.kind is Kind.WSGI
    wsgi_app = code.entry if is_app else flask_function.as_wsgi(code.entry, code.flask_app)
    app = wsgi.as_asgi(wsgi_app, lambda: threads.executor_for_request(pinned))
    return sockets.with_sockets(app, code.entry, code.flask_app) if SOCKET_FUNCTIONS and not is_app else app


async def async_app(code: Code) -> App:
    threads.raise_anyio_thread_limit()
    if code.kind is Kind.ASYNC_FUNCTION:
        # Flask runs on a thread of the pool, which waits while the function runs on the event loop.
        return wsgi.as_asgi(flask_function.as_wsgi(code.entry, code.flask_app), lambda: threads.pool)
    app = AsgiApp(code.entry)
    await app.start()
    return app

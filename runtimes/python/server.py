"""Runs one Python function, written as for Fission's python-env: it is called inside Flask's request context."""

import contextvars
import importlib
import importlib.machinery
import importlib.util
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, Callable, Optional

import waitress
from cladding_threads import STREAMED, GrowingDispatcher, Worker, thread_bound_connections
from flask import Flask, Response, request
from flask.typing import ResponseReturnValue
from werkzeug.http import remove_hop_by_hop_headers

USERFUNC_DIR = Path(os.environ.get("USERFUNC_DIR", "/userfunc"))
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
PLAIN = {"Content-Type": "text/plain; charset=utf-8"}
# How long a load waits for the main thread, in a pod that is serving other functions.
LOAD_PATIENCE = 1
FOR_EVER = -1
ONE_THREAD = os.environ.get("RUNTIME_THREADS") == "1"
LOG_FORMAT = "%(levelname)s %(message)s"

UserFunction = Callable[[], ResponseReturnValue]

app = Flask(__name__, static_folder=None)

# One function for good under SOLE, or any number by UID where the Environment allows `infinite`.
SOLE = ""
functions: dict[str, UserFunction] = {}
orders: dict[str, dict[str, Any]] = {}
loading = threading.Lock()
main_thread = Worker()
# The functions that work only on the thread that has loaded them, and so take one call at a time.
serial: dict[str, Worker] = {}


def load(code: Path, entry_point: str) -> UserFunction:
    """`code` is one file or a folder. `entry_point` is `module.function`, `function`, or empty."""
    module_name, _, name = entry_point.rpartition(".")
    if code.is_dir():
        forget_user_modules()
        sys.path.insert(0, str(code))
        module = importlib.import_module(module_name or "main")
    else:
        module = import_file(code)

    found = getattr(module, name or "main", None)
    if not callable(found):
        raise LookupError(f'it defines no function named "{name or "main"}"')
    return found


def forget_user_modules() -> None:
    """Two functions may each have a module of one name. Those that are loaded keep what they have imported."""
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        place = attributes.get("__file__") or attributes.get("__path__")
        if f"{USERFUNC_DIR}/" in str(place):
            del sys.modules[name]


def import_file(path: Path) -> ModuleType:
    # The file has no .py at its end, so its loader has to be named.
    loader = importlib.machinery.SourceFileLoader("mod", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mod", loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules["mod"] = module
    loader.exec_module(module)
    return module


def describe(error: BaseException, code: Path) -> str:
    """One line for a condition: what went wrong, and on which line of the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    cause = str(error)
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        cause = error.msg
    own = [(Path(file).relative_to(code), line) for file, line in places if Path(file).is_relative_to(code)]
    where = "".join(f" ({file}, line {line})" if file.name else f" (line {line})" for file, line in own[-1:])
    if isinstance(error, ModuleNotFoundError):
        where += (
            ". List its package in requirements.txt and deploy with --src, or put it into the archive."
            if own
            else f". At the archive's top are: {', '.join(sorted(os.listdir(code))[:20])}."
        )
    return f"{type(error).__name__}: {cause}{where}"


def load_on_lasting_thread(key: str, load_function: Callable[[], UserFunction]) -> UserFunction:
    """That is the main thread or, if that was busy, a new one. It is kept if the function needs it."""
    is_main = threading.current_thread() is threading.main_thread()
    worker = main_thread if is_main else Worker().start()
    earlier = thread_bound_connections()
    # Code may use Flask's `current_app` as it loads.
    context = contextvars.copy_context()
    try:
        loaded = load_function() if is_main else worker.run(lambda: context.run(load_function))
        if thread_bound_connections() - earlier:
            serial[key] = worker
            app.logger.info("The function keeps a sqlite3 connection, so it takes one call at a time.")
        else:
            serial.pop(key, None)
        return loaded
    finally:
        if not is_main and serial.get(key) is not worker:
            worker.stop()


def specialize(order: dict[str, Any]) -> ResponseReturnValue:
    uid = (order.get("FunctionMetadata") or {}).get("uid") or SOLE
    # Fission's fetcher gives its order again after a restart, and its pod is not ready until that has succeeded.
    if uid != SOLE and order == orders.get(SOLE):
        return ""
    path = PurePosixPath(os.path.normpath(order.get("filepath", "")))
    entry_point = order.get("functionName") or ""
    key = uid if path.name.startswith(f"{uid}-") else SOLE
    if SOLE in functions or (key == SOLE and functions):
        return "This pod already holds a function.", 400, PLAIN
    # Nobody signs this call, so it may only pick from what the fetcher has put in place.
    if not path.is_relative_to("/userfunc"):
        return "filepath must lie in /userfunc.", 400, PLAIN
    code = USERFUNC_DIR / path.relative_to("/userfunc")
    try:
        with loading:
            functions[key] = load_on_lasting_thread(key, lambda: load(code, entry_point.strip()))
            orders[key] = order
    except (Exception, SystemExit) as error:
        app.logger.exception("The function does not load")
        return describe(error, code), 500, PLAIN
    # Only the first call counts, and the function's own comes before ours.
    logging.basicConfig(stream=sys.stdout, format=LOG_FORMAT)
    return ""


@app.post("/specialize")
def specialize_v1() -> ResponseReturnValue:
    return specialize({"filepath": "/userfunc/user"})


@app.post("/v2/specialize")
def specialize_v2() -> ResponseReturnValue:
    return specialize(request.get_json())


@app.get("/healthz")
def healthz() -> ResponseReturnValue:
    return ""


def requested_function() -> Optional[UserFunction]:
    return functions.get(SOLE) or functions.get(request.headers.get("X-Fission-Function-Uid", SOLE))


@app.route("/", methods=METHODS)
@app.route("/<path:_path>", methods=METHODS)
def invoke(_path: str = "") -> ResponseReturnValue:
    user_function = requested_function()
    if not user_function:
        return "This pod does not hold the function.", 500, PLAIN
    try:
        return user_function()
    except SystemExit as error:
        raise RuntimeError("The function has called exit()") from error


@app.after_request
def finish(response: Response) -> Response:
    # Waitress fails an answer that has one, as event streams and relayed answers often do.
    remove_hop_by_hop_headers(response.headers)
    request.environ[STREAMED] = response.is_streamed and not response.direct_passthrough
    return response


def application(environ: dict, start_response: Callable) -> Iterable[bytes]:
    path = environ["PATH_INFO"]
    if path == "/healthz":
        return app(environ, start_response)
    if path in ("/specialize", "/v2/specialize"):
        return main_thread.serve(app, environ, start_response, FOR_EVER if ONE_THREAD else LOAD_PATIENCE)
    own = serial.get(SOLE) or serial.get(environ.get("HTTP_X_FISSION_FUNCTION_UID", SOLE))
    return (own or main_thread).serve(app, environ, start_response, FOR_EVER if own or ONE_THREAD else 0)


def set_up_logging() -> None:
    """The root logger is left without a handler, so that a function can configure it as it loads."""
    logging.getLogger().setLevel(logging.INFO)
    # It warns of a request that waits for its new thread.
    logging.getLogger("waitress.queue").disabled = True
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    app.logger.handlers = [handler]
    app.logger.propagate = False
    app.logger.setLevel(logging.DEBUG)
    if os.environ.get("SENTRY_DSN"):
        import sentry_sdk

        # It reads that variable and SENTRY_RELEASE, and finds Flask, by itself.
        sentry_sdk.init()


def http_server(host: str, port: int) -> tuple[Callable[[], None], Callable[[], None]]:
    """Gives the way to run it, and the way to wait until it has no request left."""
    server = waitress.create_server(
        application,
        host=host,
        port=port,
        _dispatcher=GrowingDispatcher(),
        connection_limit=1000,
        # `select` takes no descriptor above 1023.
        asyncore_use_poll=True,
        # The router wrote the X-Forwarded headers, and functions read them.
        clear_untrusted_proxy_headers=False,
    )

    def wind_down() -> None:
        # Waitress has no graceful stop of its own.
        while any(each.requests or each.total_outbufs_len for each in list(server.active_channels.values())):
            time.sleep(0.05)

    return server.run, wind_down


def serve() -> None:
    set_up_logging()
    host, port = os.environ.get("RUNTIME_HOST", "0.0.0.0"), int(os.environ.get("RUNTIME_PORT", "8888"))
    # How an Environment asks Fission's image for WebSockets.
    if os.environ.get("WSGI_FRAMEWORK", "").upper() == "GEVENT":
        import cladding_sockets

        run, wind_down = cladding_sockets.server_for(app, application, (host, port), requested_function)
    else:
        run, wind_down = http_server(host, port)

    def exit_when_idle() -> None:
        wind_down()
        os._exit(0)

    def run_or_exit() -> None:
        try:
            run()
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=exit_when_idle).start())
    # `multiprocessing` ends its workers with that signal.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=run_or_exit, daemon=True).start()
    main_thread.work()


if __name__ == "__main__":
    serve()

"""The Python runtime. As in Fission's python-env, a function is called inside Flask's request context."""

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
TEXT_HEADERS = {"Content-Type": "text/plain; charset=utf-8"}
# How many seconds a load waits for the main thread, in a pod that is serving other functions.
LOAD_WAIT_SECONDS = 1
NO_TIMEOUT = -1
ONE_THREAD = os.environ.get("RUNTIME_THREADS") == "1"
LOG_FORMAT = "%(levelname)s %(message)s"

UserFunction = Callable[[], ResponseReturnValue]

app = Flask(__name__, static_folder=None)

# `functions` has one function under SINGLE, or any number by UID if the Environment allows `infinite`.
SINGLE = ""
functions: dict[str, UserFunction] = {}
load_requests: dict[str, dict[str, Any]] = {}
loading = threading.Lock()
main_thread = Worker()
# The workers of functions that must run on the thread that loaded them, and so serve one request at a time.
pinned_workers: dict[str, Worker] = {}


def load(code: Path, entry_point: str) -> UserFunction:
    """Imports the function. `code` is a file or a folder. `entry_point` is `module.function`, `function`, or empty."""
    module_name, _, name = entry_point.rpartition(".")
    if code.is_dir():
        uncache_user_modules()
        sys.path.insert(0, str(code))
        module = importlib.import_module(module_name or "main")
    else:
        module = import_file(code)

    found = getattr(module, name or "main", None)
    if not callable(found):
        raise LookupError(f'it defines no function named "{name or "main"}"')
    return found


def uncache_user_modules() -> None:
    """Clears the import cache, since two functions may use the same module name. Loaded functions keep theirs."""
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        location = attributes.get("__file__") or attributes.get("__path__")
        if f"{USERFUNC_DIR}/" in str(location):
            del sys.modules[name]


def import_file(path: Path) -> ModuleType:
    # The file name does not end in .py, so Python cannot choose the loader.
    loader = importlib.machinery.SourceFileLoader("mod", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mod", loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules["mod"] = module
    loader.exec_module(module)
    return module


def describe_load_error(error: BaseException, code: Path) -> str:
    """Returns one line for a condition, with the error and its location in the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    locations = [(frame.filename, frame.lineno) for frame in frames]
    cause = str(error)
    if isinstance(error, SyntaxError):
        locations.append((error.filename or "", error.lineno))
        cause = error.msg
    in_code = [(Path(file).relative_to(code), line) for file, line in locations if Path(file).is_relative_to(code)]
    where = "".join(f" ({file}, line {line})" if file.name else f" (line {line})" for file, line in in_code[-1:])
    if isinstance(error, ModuleNotFoundError):
        where += (
            ". List its package in requirements.txt and deploy with --src, or put it into the archive."
            if in_code
            else f". At the archive's top are: {', '.join(sorted(os.listdir(code))[:20])}."
        )
    return f"{type(error).__name__}: {cause}{where}"


def load_and_pin_thread(key: str, load_function: Callable[[], UserFunction]) -> UserFunction:
    """Loads on the main thread, or on a new thread if that was busy. A function that needs the thread keeps it."""
    is_main = threading.current_thread() is threading.main_thread()
    worker = main_thread if is_main else Worker().start()
    earlier = thread_bound_connections()
    # Code may use Flask's `current_app` as it loads.
    context = contextvars.copy_context()
    try:
        loaded = load_function() if is_main else worker.run(lambda: context.run(load_function))
        if thread_bound_connections() - earlier:
            pinned_workers[key] = worker
            app.logger.info("The function keeps a sqlite3 connection, so it takes one call at a time.")
        else:
            pinned_workers.pop(key, None)
        return loaded
    finally:
        if not is_main and pinned_workers.get(key) is not worker:
            worker.stop()


def specialize(load_request: dict[str, Any]) -> ResponseReturnValue:
    uid = (load_request.get("FunctionMetadata") or {}).get("uid") or SINGLE
    # Fission's fetcher repeats its request after a restart, and its pod is not ready until the request succeeds.
    if uid != SINGLE and load_request == load_requests.get(SINGLE):
        return ""
    path = PurePosixPath(os.path.normpath(load_request.get("filepath", "")))
    entry_point = load_request.get("functionName") or ""
    key = uid if path.name.startswith(f"{uid}-") else SINGLE
    if SINGLE in functions or (key == SINGLE and functions):
        return "This pod already holds a function.", 400, TEXT_HEADERS
    # This request is not signed, so it may load code only from the folder that the fetcher writes.
    if not path.is_relative_to("/userfunc"):
        return "filepath must lie in /userfunc.", 400, TEXT_HEADERS
    code = USERFUNC_DIR / path.relative_to("/userfunc")
    try:
        with loading:
            functions[key] = load_and_pin_thread(key, lambda: load(code, entry_point.strip()))
            load_requests[key] = load_request
    except (Exception, SystemExit) as error:
        app.logger.exception("The function does not load")
        return describe_load_error(error, code), 500, TEXT_HEADERS
    # Only the first call of basicConfig has an effect, so a call by the function takes precedence.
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
    return functions.get(SINGLE) or functions.get(request.headers.get("X-Fission-Function-Uid", SINGLE))


@app.route("/", methods=METHODS)
@app.route("/<path:_path>", methods=METHODS)
def invoke(_path: str = "") -> ResponseReturnValue:
    user_function = requested_function()
    if not user_function:
        return "This pod does not hold the function.", 500, TEXT_HEADERS
    try:
        return user_function()
    except SystemExit as error:
        raise RuntimeError("The function has called exit()") from error


@app.after_request
def finish(response: Response) -> Response:
    # Waitress rejects hop-by-hop headers, which event streams and proxied responses often have.
    remove_hop_by_hop_headers(response.headers)
    request.environ[STREAMED] = response.is_streamed and not response.direct_passthrough
    return response


def application(environ: dict, start_response: Callable) -> Iterable[bytes]:
    path = environ["PATH_INFO"]
    if path == "/healthz":
        return app(environ, start_response)
    if path in ("/specialize", "/v2/specialize"):
        return main_thread.serve(app, environ, start_response, NO_TIMEOUT if ONE_THREAD else LOAD_WAIT_SECONDS)
    worker = pinned_workers.get(SINGLE) or pinned_workers.get(environ.get("HTTP_X_FISSION_FUNCTION_UID", SINGLE))
    return (worker or main_thread).serve(app, environ, start_response, NO_TIMEOUT if worker or ONE_THREAD else 0)


def set_up_logging() -> None:
    """Configures logging. The root logger gets no handler, so that a function can configure it as it loads."""
    logging.getLogger().setLevel(logging.INFO)
    # This logger would warn whenever a request waits for a new thread to start.
    logging.getLogger("waitress.queue").disabled = True
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    app.logger.handlers = [handler]
    app.logger.propagate = False
    app.logger.setLevel(logging.DEBUG)
    if os.environ.get("SENTRY_DSN"):
        import sentry_sdk

        # The SDK reads SENTRY_DSN and SENTRY_RELEASE, and detects Flask.
        sentry_sdk.init()


def http_server(host: str, port: int) -> tuple[Callable[[], None], Callable[[], None]]:
    """Returns two functions: one runs the server, and the other waits for its requests to finish."""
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

    def drain() -> None:
        # Waitress has no graceful stop of its in_code.
        while any(each.requests or each.total_outbufs_len for each in list(server.active_channels.values())):
            time.sleep(0.05)

    return server.run, drain


def serve() -> None:
    set_up_logging()
    host, port = os.environ.get("RUNTIME_HOST", "0.0.0.0"), int(os.environ.get("RUNTIME_PORT", "8888"))
    # This is the setting that enables WebSockets in Fission's python-env.
    if os.environ.get("WSGI_FRAMEWORK", "").upper() == "GEVENT":
        import cladding_sockets

        run, drain = cladding_sockets.server_for(app, application, (host, port), requested_function)
    else:
        run, drain = http_server(host, port)

    def exit_when_idle() -> None:
        drain()
        os._exit(0)

    def run_or_exit() -> None:
        try:
            run()
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=exit_when_idle).start())
    # `multiprocessing` stops its workers with SIGTERM, so a forked process needs the default handler.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=run_or_exit, daemon=True).start()
    main_thread.work()


if __name__ == "__main__":
    serve()

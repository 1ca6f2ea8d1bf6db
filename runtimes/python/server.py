"""Runs one Python function, written as for Fission's python-env: it is called inside Flask's request context."""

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
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, Callable, Optional

import waitress
from flask import Flask, request
from flask.typing import ResponseReturnValue

USERFUNC_DIR = Path(os.environ.get("USERFUNC_DIR", "/userfunc"))
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
PLAIN = {"Content-Type": "text/plain; charset=utf-8"}

UserFunction = Callable[[], ResponseReturnValue]

app = Flask(__name__, static_folder=None)

# One function for good under SOLE, or any number by UID where the Environment allows `infinite`.
SOLE = ""
functions: dict[str, UserFunction] = {}
orders: dict[str, dict[str, Any]] = {}
loading = threading.Lock()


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


def describe(error: BaseException) -> str:
    """One line for a condition: what went wrong, and on which line of the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.startswith(str(USERFUNC_DIR))]
    where = f" (line {lines[-1]})" if lines and not isinstance(error, SyntaxError) else ""
    return f"{type(error).__name__}: {error}{where}"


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
    try:
        with loading:
            functions[key] = load(USERFUNC_DIR / path.relative_to("/userfunc"), entry_point.strip())
            orders[key] = order
    except (Exception, SystemExit) as error:
        app.logger.exception("The function does not load")
        return describe(error), 500, PLAIN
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
    return user_function()


def serve() -> None:
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(levelname)s %(message)s")
    host, port = os.environ.get("RUNTIME_HOST", "0.0.0.0"), int(os.environ.get("RUNTIME_PORT", "8888"))
    # How an Environment asks Fission's image for WebSockets.
    if os.environ.get("WSGI_FRAMEWORK", "").upper() == "GEVENT":
        import cladding_sockets

        return cladding_sockets.serve(app, host, port, requested_function)

    server = waitress.create_server(
        app,
        host=host,
        port=port,
        threads=int(os.environ.get("RUNTIME_THREADS", "16")),
        connection_limit=1000,
        # The router wrote the X-Forwarded headers, and functions read them.
        clear_untrusted_proxy_headers=False,
    )

    def exit_when_idle() -> None:
        # Waitress has no graceful stop of its own.
        while any(each.requests or each.total_outbufs_len for each in list(server.active_channels.values())):
            time.sleep(0.05)
        os._exit(0)

    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=exit_when_idle).start())
    server.run()


if __name__ == "__main__":
    serve()

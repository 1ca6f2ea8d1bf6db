"""Runs a plain or async function as a Flask view, so that it can use Flask's `request`."""

import asyncio
import functools
import importlib
import inspect
from types import ModuleType
from typing import TYPE_CHECKING, Callable

from .settings import IS_BUILT_IN
from .wsgi import WsgiApp

if TYPE_CHECKING:
    from flask import Flask

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
# A key of the WSGI environ. Its value is the view for the request.
VIEW = "cladding.view"


def flask_app() -> "Flask":
    """Returns the app for the Flask that `import flask` now gives, which may be the one in the function's archive."""
    return app_for(importlib.import_module("flask"))


@functools.lru_cache(maxsize=1)
def app_for(flask: ModuleType) -> "Flask":
    app = flask.Flask("__main__", static_folder=None)
    for rule in ("/", "/<path:_path>"):
        app.add_url_rule(rule, rule, lambda _path="": flask.request.environ[VIEW](), methods=METHODS)
    # Flask prepares its routes during the first request, which would otherwise be part of the cold start.
    with app.test_request_context():
        app.make_response("")
    return app


def as_wsgi(function: Callable[[], object], app: "Flask") -> WsgiApp:
    loop = asyncio.get_running_loop()

    def view() -> object:
        try:
            result = function()
            if IS_BUILT_IN and inspect.iscoroutine(result):
                # The task gets a copy of this thread's context variables, which hold Flask's `request`.
                return asyncio.run_coroutine_threadsafe(result, loop).result()
            return result
        except SystemExit as error:
            raise RuntimeError("The function has called exit()") from error

    return lambda environ, start_response: app({**environ, VIEW: view}, start_response)

"""Finds the object that an entry point names, and tells what kind of object it is."""

import enum
import importlib
import inspect
from pathlib import Path
from types import ModuleType
from typing import Callable

from . import imports
from .load_errors import LoadError, require_built_in
from .logs import logger
from .settings import IS_BUILT_IN, SOCKET_FUNCTIONS

# What the runtime tries, in this order, if the entry point has no module or no name.
DEFAULT_MODULES = ["main", "app", "app.main", "asgi", "wsgi"]
DEFAULT_NAMES = ["main", "app", "application"]


class Kind(enum.Enum):
    FUNCTION = "A function"
    ASYNC_FUNCTION = "An `async def` function"
    WSGI = "A WSGI app"
    ASGI = "An ASGI app"


def find(code: Path, entry_point: str) -> tuple[Callable, Kind]:
    """Imports the code. `entry_point` is `module.name`, `module:name`, `name`, or empty."""
    module_name, _, name = entry_point.replace(":", ".").rpartition(".")
    names = [name] if name else DEFAULT_NAMES
    for candidate in [module_name] if module_name else default_modules(code):
        module = importlib.import_module(candidate) if code.is_dir() else imports.import_file(code)
        defined = [each for each in names if callable(getattr(module, each, None))]
        if defined:
            break
    else:
        raise not_found(code, module_name, name)

    found_name = choose(module, defined)
    found = getattr(module, found_name)
    kind = kind_of(found)
    if kind is not Kind.FUNCTION:
        require_built_in(kind.value)
    # Fission's image has only the default `main.main`, and no colon.
    if ":" in entry_point or found_name != (name or "main") or candidate != (module_name or "main"):
        require_built_in(f"The entry point {candidate}:{found_name}")
    if IS_BUILT_IN and kind in (Kind.FUNCTION, Kind.ASYNC_FUNCTION) and not SOCKET_FUNCTIONS:
        require_no_arguments(found, found_name)
    return found, kind


def default_modules(code: Path) -> list[str]:
    return [each for each in DEFAULT_MODULES if imports.has_module(code, each)] or ["main"]


def not_found(code: Path, module_name: str, name: str) -> Exception:
    if IS_BUILT_IN:
        wanted = f'function or app named "{name}"' if name else 'function named "main" and no app named "app"'
        return LoadError(f"It defines no {wanted}. Name the function or the app with --entrypoint MODULE:NAME.")
    if code.is_dir() and not module_name and not imports.has_module(code, "main"):
        return ModuleNotFoundError("No module named 'main'")
    return LookupError(f'it defines no function named "{name or "main"}"')


def choose(module: ModuleType, names: list[str]) -> str:
    """Returns the first name, unless that is `main` and `main` is only one of the app's endpoints."""
    first, *others = names
    if not IS_BUILT_IN or first != "main" or not others:
        return first
    app = getattr(module, others[0])
    # Flask has `view_functions`. FastAPI and Starlette have `routes`.
    endpoints = [*getattr(app, "view_functions", {}).values()]
    endpoints += [getattr(route, "endpoint", None) for route in getattr(app, "routes", [])]
    if module.main in endpoints:
        return others[0]
    logger.info("The entry point is the function main. To serve the app, set --entrypoint %s.", others[0])
    return first


def kind_of(found: Callable) -> Kind:
    """Tells an app from a function by its parameters. `main(ws, clients)` has as many as a WSGI app."""
    parameters = required_parameters(found, follow_wrapped=True)
    is_async = inspect.iscoroutinefunction(found) or inspect.iscoroutinefunction(type(found).__call__)
    if len(parameters) == 3 and (is_async or parameters[0] == "scope"):
        return Kind.ASGI
    if len(parameters) == 2 and (parameters[0] in ("environ", "env") or parameters[1] == "start_response"):
        return Kind.WSGI
    return Kind.ASYNC_FUNCTION if is_async else Kind.FUNCTION


def require_no_arguments(function: Callable, name: str) -> None:
    # A decorator may supply the arguments of the function that it wraps.
    if parameters := required_parameters(function, follow_wrapped=False):
        raise LoadError(
            f"{name}({', '.join(parameters)}) has parameters, but the runtime calls a function with no arguments. "
            "Read the request from `flask.request`. A WSGI app must name its parameters (environ, start_response), "
            "and main(ws, clients) needs WSGI_FRAMEWORK=GEVENT in the Environment."
        )


def required_parameters(function: Callable, follow_wrapped: bool) -> list[str]:
    try:
        parameters = inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values()
    except ValueError:
        # Some functions that are written in C have no signature.
        return []
    return [each.name for each in parameters if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD]

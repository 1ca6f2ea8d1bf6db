"""Imports a function's code, and makes the packages in its archive take precedence over the runtime's."""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from . import sockets
from .settings import IS_BUILT_IN, USERFUNC_DIR

STANDARD_LIBRARY = os.path.dirname(os.__file__)

# The runtime's modules that an archive has replaced in `sys.modules`. The runtime itself goes on using them.
replaced: dict[str, ModuleType] = {}


def import_file(path: Path) -> ModuleType:
    # The file name does not end in .py, so Python cannot choose the loader.
    loader = importlib.machinery.SourceFileLoader("mod", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mod", loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules["mod"] = module
    loader.exec_module(module)
    return module


def add_archive(folder: Path) -> None:
    """Makes `import` look in the folder first."""
    forget_earlier_archives()
    names = {entry.removesuffix(".py") for entry in os.listdir(folder)}
    if names & sockets.PROTOCOL_PACKAGES:
        sockets.protocol_class()
    sys.path.insert(0, str(folder))
    if not IS_BUILT_IN:
        return
    packages = {name for name in names if is_imported_package(name) and has_module(folder, name)}
    # Flask recognizes only the exceptions and responses of the Werkzeug that it has imported.
    if "werkzeug" in packages:
        packages.add("flask")
    for name in list(sys.modules):
        if name.partition(".")[0] in packages:
            replaced[name] = sys.modules.pop(name)
    if "flask" in packages and "flask" not in names:
        try:
            importlib.import_module("flask")
        except Exception:
            # The archive's Werkzeug is too old for the runtime's Flask, which then keeps its own.
            sys.modules.update({name: each for name, each in replaced.items() if name.partition(".")[0] == "flask"})


def has_module(folder: Path, name: str) -> bool:
    path = folder.joinpath(*name.split("."))
    return (path / "__init__.py").is_file() or path.with_suffix(".py").is_file()


def is_imported_package(name: str) -> bool:
    """Returns whether a module is imported, and is not part of Python. Old backports have the names of Python's."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return bool(file) and name != "__main__" and not file.startswith(os.path.join(STANDARD_LIBRARY, name))


def forget_earlier_archives() -> None:
    """Clears the import cache, since two functions may use the same module name. Loaded functions keep theirs."""
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        location = attributes.get("__file__") or attributes.get("__path__")
        if f"{USERFUNC_DIR}/" in str(location):
            del sys.modules[name]
    sys.modules.update(replaced)
    replaced.clear()

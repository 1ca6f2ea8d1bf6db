"""Describes why code does not load, in one line that becomes the Function's condition."""

import os
import traceback
from pathlib import Path

from .logs import logger
from .settings import IS_BUILT_IN
from .variables import redact


class LoadError(Exception):
    """An error whose message is complete advice to the function's author."""


def require_built_in(feature: str) -> None:
    if not IS_BUILT_IN:
        raise LoadError(
            f"{feature} needs Cladding's built-in runtime, and this Environment uses an image that cannot run it. "
            "Run `clad env update --name ENV --runtime python`."
        )


def log(error: BaseException, code: Path, values: list[str]) -> None:
    """Logs the traceback from where it enters the function's code, without the values of its variables."""
    frames = error.__traceback__
    while frames and not Path(frames.tb_frame.f_code.co_filename).is_relative_to(code):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    logger.error("The function does not load\n%s", redact(text.rstrip(), values))


def describe(error: BaseException, code: Path) -> str:
    if isinstance(error, LoadError):
        return str(error)
    where = location_of(error, code)
    text = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}{where}"
    if not isinstance(error, ModuleNotFoundError):
        return text
    if not where and code.is_dir():
        installed = {file.partition("/")[0] for file in installed_files(code)}
        own = sorted(set(os.listdir(code)) - installed - {"__pycache__"})
        return f"{text}. At the archive's top are: {', '.join(own[:20])}."
    manifests = "requirements.txt or pyproject.toml" if IS_BUILT_IN else "requirements.txt"
    return f"{text}. List its package in {manifests} and deploy with --src, or put it into the archive."


def location_of(error: BaseException, code: Path) -> str:
    """Returns the innermost file and line in the author's own code, or else in a package of the archive."""
    locations = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        locations.append((error.filename or "", error.lineno))
    in_code = [(Path(file).relative_to(code), line) for file, line in locations if Path(file).is_relative_to(code)]
    if not in_code:
        return ""
    installed = installed_files(code)
    file, line = ([each for each in in_code if str(each[0]) not in installed] or in_code)[-1]
    return f" ({file}, line {line})" if file.name else f" (line {line})"


def installed_files(code: Path) -> set[str]:
    """Returns the files that pip has put into the archive."""
    records = (record.read_text("utf-8", "replace") for record in code.glob("*.dist-info/RECORD"))
    return {line.partition(",")[0] for record in records for line in record.splitlines()}

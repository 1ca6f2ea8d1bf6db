"""Sets a function's environment variables, and keeps their values out of the log of a failed load."""

import itertools
import json
import os
import tempfile
import time
from pathlib import Path

from . import flask_function, logs
from .settings import IS_BUILT_IN

# These two numbers are explained in src/base/redact-values.ts.
MIN_SECRET_LENGTH = 6
PART_LENGTH = 8


def read_for(code: Path) -> dict[str, str]:
    """Returns the variables that the fetcher has written for this code."""
    file = Path(f"{code}.variables")
    return dict(json.loads(file.read_bytes())) if IS_BUILT_IN and file.exists() else {}


def set_all(variables: dict[str, str]) -> None:
    changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    os.environ.update(changed)
    # These modules have read their variables already, while the pod was waiting for a function.
    if "TZ" in changed:
        time.tzset()
    if "TMPDIR" in changed:
        tempfile.tempdir = None
    if "FLASK_DEBUG" in changed:
        flask_function.app_for.cache_clear()
    if "SENTRY_DSN" in changed:
        logs.set_up_sentry()


def redact(text: str, values: list[str]) -> str:
    """Replaces each value, and each part of one that has at least `PART_LENGTH` characters."""
    hidden = set()
    for value in filter(lambda each: len(each) >= MIN_SECRET_LENGTH, map(str.strip, values)):
        length = min(len(value), PART_LENGTH)
        for at in range(len(text) - length + 1):
            if text[at : at + length] in value:
                hidden.update(range(at, at + length))
    runs = itertools.groupby(enumerate(text), lambda each: each[0] in hidden)
    return "".join("[redacted]" if is_hidden else "".join(char for _, char in run) for is_hidden, run in runs)

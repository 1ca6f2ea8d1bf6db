"""Lets a function call other functions. src/api/function-calls.ts defines the protocol."""

import asyncio
import functools
import json
import re
from typing import TYPE_CHECKING, Optional

from cladding_runtime import logs
from cladding_runtime.load_errors import require_built_in
from cladding_runtime.settings import USERFUNC_DIR

if TYPE_CHECKING:
    from requests import Response
    from requests.adapters import HTTPAdapter

require_built_in("The module cladding")

__all__ = ["invoke", "invoke_async"]

_TOKEN_FILE_PREFIX = ".token-"
_TOKEN_HEADER = "x-fission-auth-function-token"
_INHERITED_HEADERS = (
    "x-fission-request-id",
    "traceparent",
    "tracestate",
    "x-fission-auth-call-chain",
    "x-fission-auth-loading",
)
# These describe the request that a function has received, and would be wrong for the one that it sends.
_NOT_SENT = {"connection", "content-length", "expect", "host", "transfer-encoding", "upgrade"}
# `requests` resolves this segment, so a path could otherwise lead to another function.
_PARENT_SEGMENT = re.compile(r"^[^?#]*(^|/)(\.|%2e){2}([/?#]|$)", re.IGNORECASE)
_MAX_IDLE_CONNECTIONS = 100


def invoke(name: str, *, method: Optional[str] = None, **options: object) -> "Response":
    """
    Calls a function of this tenant by name, or a route by its path, and returns a `requests.Response`.

    The options are `params`, `headers`, `json`, `data`, `files`, `cookies`, `timeout` and `stream`, as in `requests`.
    The default method is POST with a body, and otherwise GET.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return _send(_served_headers(), name, method, **options)
    raise RuntimeError('invoke would block every other request here. Use "await invoke_async(...)" in async code.')


async def invoke_async(name: str, *, method: Optional[str] = None, **options: object) -> "Response":
    """Does what `invoke` does, without blocking the event loop."""
    return await asyncio.to_thread(functools.partial(_send, _served_headers(), name, method, **options))


def _served_headers() -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in logs.served_headers()}


def _send(served: dict[str, str], name: str, method: Optional[str], /, **options: object) -> "Response":
    import requests

    if not isinstance(name, str) or not name:
        raise TypeError('invoke takes the name of a function or the path of a route, as in invoke("orders").')
    if _PARENT_SEGMENT.match(name):
        raise ValueError('The path of a call must not have the segment "..".')
    token_file = _read_token_file(served)
    stream, timeout = options.pop("stream", False), options.pop("timeout", None)
    headers = {header: served[header] for header in _INHERITED_HEADERS if header in served}
    given = dict(options.pop("headers", None) or {})
    headers.update({header.lower(): value for header, value in given.items() if header.lower() not in _NOT_SENT})
    has_body = any(options.get(option) is not None for option in ("json", "data", "files"))
    method = method or ("POST" if has_body else "GET")
    request = requests.Request(method, token_file["url"] + name, headers, **options).prepare()
    request.headers[_TOKEN_HEADER] = token_file["token"]
    try:
        # A `Session` would follow redirects and use proxies with the token, and share cookies between requests.
        response = _adapter().send(request, stream=True, timeout=timeout)
    finally:
        # The response and exceptions refer to the request, and a function may log them.
        del request.headers[_TOKEN_HEADER]
    if not stream:
        response.content  # noqa: B018 (this reads the body, which frees the connection)
    return response


@functools.cache
def _adapter() -> "HTTPAdapter":
    from requests.adapters import HTTPAdapter

    return HTTPAdapter(pool_maxsize=_MAX_IDLE_CONNECTIONS)


def _read_token_file(served: dict[str, str]) -> dict[str, str]:
    """Reads the file for each call, because the fetcher replaces it before the token expires or its key is retired."""
    name = served.get("x-fission-function-name", "").partition(":")[0]
    files = [USERFUNC_DIR / (_TOKEN_FILE_PREFIX + name)] if name else list(USERFUNC_DIR.glob(f"{_TOKEN_FILE_PREFIX}*"))
    if len(files) == 1 and files[0].is_file():
        return json.loads(files[0].read_bytes())
    cause = (
        "The pod holds several functions, and this code runs outside the requests and the loading of each."
        if len(files) > 1
        else "Functions get tokens only if the chart has internalAuth.enabled=true."
    )
    raise RuntimeError(f"This function has no token, so it cannot call another function. {cause}")

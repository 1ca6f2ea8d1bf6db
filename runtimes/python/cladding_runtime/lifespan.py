"""Runs the startup and shutdown of an ASGI app."""

import asyncio
import sys
from typing import Optional

from .asgi import App, Message, Receive, Scope, Send
from .load_errors import LoadError
from .logs import logger


class AsgiApp:
    """A user's ASGI app with its lifespan."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._state: dict = {}
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._replies: asyncio.Queue[Message] = asyncio.Queue()
        self._error: Optional[BaseException] = None
        # Starlette before 0.33 (FastAPI before 0.109) finds no route if the path includes the root path.
        version = getattr(sys.modules.get("starlette"), "__version__", "1.0").split(".")
        self._needs_short_path = version[0] == "0" and int(version[1]) < 33

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = self._state.copy()
        if self._needs_short_path:
            scope["path"] = scope["path"].removeprefix(scope["root_path"])
        await self._app(scope, receive, send)

    async def start(self) -> None:
        self._task = asyncio.create_task(self._run())
        reply = await self._ask("lifespan.startup")
        if reply["type"] == "lifespan.startup.failed":
            raise self._error or LoadError(f"The app's startup has failed: {reply.get('message', '')}")

    async def stop(self) -> None:
        if self._task.done():
            return
        reply = await self._ask("lifespan.shutdown")
        if reply["type"] == "lifespan.shutdown.failed":
            logger.error("The app's shutdown has failed: %s", reply.get("message", ""))

    async def _ask(self, event: str) -> Message:
        self._events.put_nowait({"type": event})
        return await self._replies.get()

    async def _run(self) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self._state}
        try:
            await self._app(scope, self._events.get, self._replies.put)
        except (Exception, SystemExit) as error:
            # An app that raises with no reply, as Django does, has no lifespan. ASGI says to serve it all the same.
            self._error = error
            if self._events.empty() and self._replies.empty():
                logger.exception("The app's lifespan has ended with an error")
        finally:
            self._replies.put_nowait({"type": "ended"})

"""Lets an invited site hand in its request at the server's one port.

This runs within FLARE's server. It only passes files to `serve`, and back.
"""

import asyncio
import secrets
from pathlib import Path
from typing import Any

from oncofed.base.files import write_bytes

ROUTE, KNOCK, ANSWER = "/oncofed/invitation", ".knock", ".answer"
GUEST = "invitation.oncofed.invalid"  # the name in every invitation's pass, which FLARE turns away
_PAUSE, _LONGEST_WAIT = 0.1, 100  # seconds
_MOST_BYTES = 2**16


def inbox_of(mail: Path) -> Path:
    return mail.with_name("invitations") / "inbox"


def open_door(mail: Path) -> None:
    """Adds our route to the web application that FLARE's server is about to make."""
    from aiohttp import web

    async def handle(request: web.Request) -> web.Response:
        if not 0 < (request.content_length or 0) <= _MOST_BYTES:
            raise web.HTTPBadRequest
        knock = inbox_of(mail) / f"{secrets.token_hex(8)}{KNOCK}"
        write_bytes(knock, await request.read(), durable=False)
        try:
            for _ in range(int(_LONGEST_WAIT / _PAUSE)):
                await asyncio.sleep(_PAUSE)
                if knock.with_suffix(ANSWER).exists():
                    return web.Response(body=knock.with_suffix(ANSWER).read_bytes())
            raise web.HTTPServiceUnavailable
        finally:
            for suffix in (KNOCK, ANSWER):
                knock.with_suffix(suffix).unlink(missing_ok=True)

    def with_door(*arguments: Any, **keywords: Any) -> web.Application:
        application = make(*arguments, **keywords)
        application.router.add_post(ROUTE, handle)
        return application

    make, web.Application = web.Application, with_door  # type: ignore[misc,assignment]

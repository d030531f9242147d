"""Lets in only the user's own browser: by the Host, the Origin and the token of each request."""

import hmac
import re

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

# Any port will do, since SSH may forward another. A foreign name could be rebound to this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # so that no patient's image stays in the browser's files
}
_NO_TOKEN = (
    "This console needs its token. Open the whole address that `oncofed ui` printed when it last "
    "started."
)


class Guard:
    """Middleware. The token comes once in the address, and from then on in a cookie."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def __call__(self, request: Request, answer: RequestResponseEndpoint) -> Response:
        if refusal := self._refusal(request):
            return PlainTextResponse(refusal, 403, _HEADERS)
        response = await answer(request)
        if self._is_the_token(request.query_params.get("token")):
            response.set_cookie(_cookie_of(request), self._token, httponly=True, samesite="lax")
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _refusal(self, request: Request) -> str | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not _OWN_HOST.fullmatch(host):
            return "The console answers only as 127.0.0.1 or localhost."
        only_reads = request.method in ("GET", "HEAD")
        if origin != f"http://{host}" and (origin or not only_reads):
            return "That request did not come from the console's own page."
        given = request.query_params.get("token"), request.cookies.get(_cookie_of(request))
        return None if any(map(self._is_the_token, given)) else _NO_TOKEN

    def _is_the_token(self, given: str | None) -> bool:
        return hmac.compare_digest(ascii(given), ascii(self._token))


def _cookie_of(request: Request) -> str:
    """Names the cookie by the port, since a browser shares cookies between a host's ports."""
    return "oncofed-" + request.headers["host"].rpartition(":")[2].strip("]")

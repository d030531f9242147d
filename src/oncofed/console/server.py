"""Serves the console on the loopback address, under a new token."""

import contextvars
import secrets
import socket
from pathlib import Path

import uvicorn

from oncofed.base.errors import OncofedError
from oncofed.console.app import create_app
from oncofed.console.jobs import Jobs
from oncofed.console.workspace import Workspace

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 8765


def serve(folder: Path, port: int | None) -> None:
    """Runs until it is stopped. Whatever it started goes on."""
    if not folder.is_dir():
        raise OncofedError(f"{folder} is not a folder. Check the path.")
    token, jobs = secrets.token_hex(24), Jobs.of_this_user()
    app = create_app(Workspace(folder), jobs, token)
    with _listening(port) as listener:
        print("Open this address in your browser. Keep it as secret as a password.\n")
        print(f"    http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}\n")
        print("Ctrl-C closes the console. Runs that it has started go on.", flush=True)
        config = uvicorn.Config(
            app,
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        # In a context of its own, messages are no longer worded for the command line.
        contextvars.Context().run(uvicorn.Server(config).run, [listener])


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((_LOOPBACK, 0))
        raise OncofedError(
            f"Cannot listen on --port {port}: {error.strerror}. Choose another, or leave it out."
        ) from None

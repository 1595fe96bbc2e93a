"""An in-process Redis for the demo: fakeredis on loopback, with a password and no files."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from fakeredis import TcpFakeServer

from worker.errors import ServiceError


@contextmanager
def start_embedded_redis() -> Iterator[str]:
    """Serve on a free port, and yield the URL."""
    password = secrets.token_hex(12)
    try:

        class AuthenticatingServer(TcpFakeServer):
            def finish_request(self, request: Any, client_address: Any) -> None:
                """Drop a client that sends no password, which fakeredis would serve."""
                if password.encode() in request.recv(4096, socket.MSG_PEEK):
                    super().finish_request(request, client_address)

    except ImportError:
        raise ServiceError("the demo needs fakeredis: pip install 'fakeredis[lua]'") from None

    with AuthenticatingServer(("127.0.0.1", 0)) as server:
        server.daemon_threads = True
        server.fake_server.config[b"requirepass"] = password.encode()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"redis://:{password}@127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()

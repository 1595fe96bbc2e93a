"""redis-server, configured as the worker requires."""

import socket

import redis

from tests.support.services import programs
from tests.support.services.process import Process, reserve_port


class Redis(Process):
    """`args` go to redis-server; a sentinel is `Redis("--sentinel", config="sentinel ...")`."""

    def __init__(self, *args, config=""):
        super().__init__([*programs.require_program("redis-server"), "./redis.conf", *args])
        self.port = reserve_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        (self.directory / "redis.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\n"
            f'save ""\nappendonly yes\nmaxmemory-policy noeviction\n{config}\n'
        )

    def create_client(self, **options):
        return redis.Redis.from_url(self.url, **options)

    def is_ready(self):
        # A raw socket, because a NOAUTH error also shows that the server is ready.
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                reply = connection.recv(64)
        except OSError:
            return False
        return bool(reply) and not reply.startswith(b"-LOADING")

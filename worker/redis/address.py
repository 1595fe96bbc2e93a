"""Parses --redis, and creates a client for a single server, Sentinel or Cluster."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import RedisError, ResponseError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from triage.errors import InputError

_SENTINEL_PORT = 26379
_SENTINEL_CREDENTIALS = {"sentinel_username": "username", "sentinel_password": "password"}
_REPLY_FORMAT_OPTIONS = re.compile(r"(?<=[?&])(decode_responses|protocol|legacy_responses)=[^&]*&?")
"""Removed from the URL, because redis-py lets its options override the caller's."""


class RedisAddress:
    """`servers` is safe to display. `options` are redis-py's, and may contain secrets."""

    def __init__(self, url: str) -> None:
        self._url = _REPLY_FORMAT_OPTIONS.sub("", url)
        self._sentinels: list[tuple[str, int]] = []
        try:
            self._parse_url()
        except ValueError:
            raise InputError(
                "--redis must be redis://HOST:PORT, rediss://HOST:PORT, unix://PATH or "
                "redis+sentinel://HOST:PORT,HOST:PORT/SERVICE, with any password percent-encoded"
            ) from None
        try:
            redis.ConnectionPool(**self._get_server_options()).make_connection()  # No I/O.
        except TypeError, RedisError:
            raise InputError(
                "--redis has an option after ? that redis-py does not know; "
                "the ssl_ options need rediss://"
            ) from None

    def create_client(self, timeout_s: float) -> Any:
        """Return a client that never retries: after a timeout, a command's outcome is unknown."""
        defaults: dict[str, Any] = {
            "socket_timeout": timeout_s,
            "socket_connect_timeout": timeout_s,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
        }
        if self._sentinels:
            return self._create_sentinel_client(defaults)
        client: Any = redis.Redis.from_url(self._url, **defaults)
        if not _is_cluster(client):
            return client
        client.close()
        # Dynamic startup nodes replace the host name, and fail once all nodes have moved.
        return redis.RedisCluster.from_url(self._url, dynamic_startup_nodes=False, **defaults)

    def _parse_url(self) -> None:
        parts = urlsplit(self._url)
        user, separator, servers = parts.netloc.rpartition("@")
        self.servers = servers or parts.path
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError  # An unencoded / ? or # in a password would be read as the host's end.
        if not parts.scheme.endswith("+sentinel"):
            self.options: dict[str, Any] = parse_url(self._url)
            return
        self._service, _, db = parts.path.strip("/").partition("/")
        if not self._service:
            raise ValueError
        sentinels = [urlsplit(f"//{server}") for server in servers.split(",")]
        self._sentinels = [
            (parsed.hostname or "", parsed.port or _SENTINEL_PORT) for parsed in sentinels
        ]
        scheme = parts.scheme.removesuffix("+sentinel")
        self.options = parse_url(f"{scheme}://{user}{separator}/{int(db or 0)}?{parts.query}")

    def _get_server_options(self) -> dict[str, Any]:
        sentinel_keys = _SENTINEL_CREDENTIALS if self._sentinels else {}
        return {key: value for key, value in self.options.items() if key not in sentinel_keys}

    def _create_sentinel_client(self, defaults: dict[str, Any]) -> Any:
        options = defaults | self._get_server_options()
        if options.pop("connection_class", None):
            options["ssl"] = True
        sentinel_options = {
            key: value for key, value in options.items() if key in defaults or key.startswith("ssl")
        }
        credentials = {name: self.options.get(key) for key, name in _SENTINEL_CREDENTIALS.items()}
        sentinel: Any = redis.Sentinel(
            self._sentinels, sentinel_kwargs=sentinel_options | credentials
        )
        try:
            sentinel.discover_master(self._service)
        except MasterNotFoundError:  # It discards the cause, such as a TLS or a password error.
            sentinel.sentinels[0].ping()
            raise
        return sentinel.master_for(self._service, **options)


def _is_cluster(client: Any) -> bool:
    with suppress(ResponseError):  # The ACL may deny INFO.
        return bool(client.info("cluster").get("cluster_enabled"))
    with suppress(ResponseError):  # A single server rejects this command.
        client.execute_command("CLUSTER", "SLOTS")
        return True
    return False

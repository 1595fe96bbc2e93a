"""Redis topologies. Each is a context manager with a `url`, like `Redis`."""

import re
import socket
import threading
import time
from contextlib import ExitStack, suppress

from redis import ResponseError

from tests.support.services import Redis, wait_until


class _ServerGroup(ExitStack):
    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self


class DelayedRedis(_ServerGroup):
    """Redis behind a TCP proxy that delays each reply, but no command, by `delay_s`."""

    delay_s = 0

    def start(self):
        self.server = self.enter_context(Redis())
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(_shut_down_socket, listener)
        self.url = f"redis://127.0.0.1:{listener.getsockname()[1]}/0"
        _start_thread(self._accept_connections, listener)

    def _accept_connections(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                server = socket.create_connection(("127.0.0.1", self.server.port))
                _start_thread(self._forward_data, client, server, False)
                _start_thread(self._forward_data, server, client, True)

    def _forward_data(self, source, target, is_reply):
        with source, suppress(OSError):
            while data := source.recv(65536):
                time.sleep(self.delay_s * is_reply)
                target.sendall(self.rewrite_reply(data) if is_reply else data)
        _shut_down_socket(target)

    def rewrite_reply(self, data):
        return data


class SkewedRedis(DelayedRedis):
    """Adds `clock_error_ms` to the time in each heartbeat reply, which follows the format, 1."""

    clock_error_ms = 0

    def rewrite_reply(self, data):
        def add_error(match):
            return b"%d" % (int(match[0]) + self.clock_error_ms)

        return re.sub(rb"(?<=\$1\r\n1\r\n\$13\r\n)\d{13}", add_error, data)


class ManagedRedis(DelayedRedis):
    """A primary and a replica behind one endpoint, as a managed service offers them."""

    def start(self):
        super().start()
        self.server.create_client().config_set("repl-diskless-sync-delay", 0)
        self.replica = self.enter_context(Redis(config=f"replicaof 127.0.0.1 {self.server.port}"))
        wait_until(lambda: self.replica.create_client().info()["master_link_status"] == "up")

    def fail_over(self):
        """Swap the roles. Open connections stay on the old primary, which is now read-only."""
        self.server, self.replica = self.replica, self.server
        self.server.create_client().replicaof("NO", "ONE")
        self.replica.create_client().replicaof("127.0.0.1", self.server.port)


class SentinelRedis(_ServerGroup):
    """A primary, a replica, and a sentinel that fails over only on `fail_over`."""

    def start(self):
        self.primary = self.enter_context(Redis(config="repl-diskless-sync-delay 0"))
        self.replica = self.enter_context(Redis(config=f"replicaof 127.0.0.1 {self.primary.port}"))
        wait_until(lambda: self.replica.create_client().info()["master_link_status"] == "up")
        config = (
            f"sentinel monitor store 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds store 600000"
        )
        self.sentinel = self.enter_context(Redis("--sentinel", config=config))
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/store"

    def disconnect_replica(self):
        """Stop replication once the replica has caught up. It keeps its data."""
        self.primary.create_client().set("replicated", "yes")
        replica = self.replica.create_client()
        wait_until(lambda: replica.get("replicated"))
        replica.config_set("masterauth", "wrong")
        replica.client_kill_filter(_type="master")

    def fail_over(self):
        def request_failover():
            with suppress(ResponseError):  # The sentinel has not yet discovered the replica.
                return self.sentinel.create_client().execute_command(
                    "SENTINEL", "FAILOVER", "store"
                )

        wait_until(request_failover)


class RedisCluster(_ServerGroup):
    def start(self):
        self.nodes = [self.enter_context(Redis(config="cluster-enabled yes")) for _ in range(3)]
        clients = [node.create_client() for node in self.nodes]
        for index, client in enumerate(clients):
            slots = range(16384 * index // 3, 16384 * (index + 1) // 3)
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
            client.execute_command("CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port)
        wait_until(
            lambda: all(
                b"state:ok" in client.execute_command("CLUSTER", "INFO") for client in clients
            )
        )
        self.url = self.nodes[0].url

    def start_slot_move(self, key):
        """Migrate the keys in the slot of `key` to a new node. Return a function that commits."""
        target_node = self.enter_context(Redis(config="cluster-enabled yes"))
        target = target_node.create_client()
        clients = [node.create_client() for node in self.nodes]
        (source,) = [client for client in clients if client.dbsize()]
        source_id, target_id = (
            client.execute_command("CLUSTER", "MYID") for client in (source, target)
        )
        for node in self.nodes:
            target.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port)
        wait_until(
            lambda: (
                target_id in source.execute_command("CLUSTER", "NODES")
                and b"state:ok" in target.execute_command("CLUSTER", "INFO")
            )
        )
        slot = source.execute_command("CLUSTER", "KEYSLOT", key)
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1000):
            source.migrate("127.0.0.1", target_node.port, keys, 0, 10_000)

        def commit_slot_move():
            for client in (target, source):
                client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)

        return commit_slot_move


def _start_thread(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


def _shut_down_socket(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

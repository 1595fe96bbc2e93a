"""A TCP proxy for a one-broker cluster, which can make Metadata responses list no broker."""

import socket
import socketserver
import threading
from contextlib import suppress

_NODE_ID = 1


def _encode_address(host, port):
    return host.encode() + port.to_bytes(4)


class KafkaProxy(socketserver.ThreadingTCPServer):
    """Clients connect to `bootstrap`, which the proxy also substitutes for the broker's address.

    While `hides_broker` is true, Metadata responses are those of a broker that has been fenced.
    """

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, broker_address):
        super().__init__(("127.0.0.1", 0), _ConnectionHandler)
        host, port = broker_address.split(":")
        self.broker = host, int(port)
        self.bootstrap = "{}:{}".format(*self.server_address)
        self.hides_broker = False
        self.hidden_count = 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def rewrite_response(self, response):
        address = _encode_address(*self.broker)
        host_length = bytes([len(self.broker[0]) + 1])  # Compact lengths are one too high.
        broker_list = b"\x02" + _NODE_ID.to_bytes(4) + host_length + address + b"\x00\x00"
        if self.hides_broker and broker_list in response:
            self.hidden_count += 1
            return response.replace(broker_list, b"\x01")
        return response.replace(address, _encode_address(*self.server_address))


class _ConnectionHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.broker) as broker, suppress(OSError):
            threading.Thread(target=self._forward_requests, args=[broker], daemon=True).start()
            with broker.makefile("rb") as responses:
                while size := responses.read(4):
                    response = self.server.rewrite_response(responses.read(int.from_bytes(size)))
                    self.request.sendall(len(response).to_bytes(4) + response)

    def _forward_requests(self, broker):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                broker.sendall(data)
        with suppress(OSError):
            broker.shutdown(socket.SHUT_RDWR)

"""A Kafka broker that can be stopped or killed without leaving hanging transactions."""

import time

from tests.support.services import Cluster, Kafka, reserve_port

_SESSION_TIMEOUT_S = 6


class RestartableKafka(Kafka):
    """A broker whose KRaft controller is a separate process, as in production.

    A single broker that loses partition leadership while running (in a controlled shutdown, or
    when it restarts before its previous session has expired) treats the partitions as deleted
    and skips the markers of completing transactions. No client can end those transactions.
    """

    def __init__(self):
        self._controller = Kafka()
        address = self._controller.addresses["CONTROLLER"]
        plaintext_address = f"127.0.0.1:{reserve_port()}"
        with (self._controller.directory / "server.properties").open("a") as settings:
            settings.write(
                f"process.roles=controller\nlisteners=CONTROLLER://{address}\n"
                f"broker.session.timeout.ms={_SESSION_TIMEOUT_S * 1000}\n"
            )
        self._controller.start(wait=False)
        super().__init__(
            {
                "process.roles": "broker",
                "node.id": 2,
                "controller.quorum.voters": f"1@{address}",
                "listeners": f"PLAINTEXT://{plaintext_address}",
                "broker.heartbeat.interval.ms": 500,
                "initial.broker.registration.timeout.ms": 180_000,
                "controlled.shutdown.enable": "false",
                "log.cleaner.backoff.ms": 200,
            }
        )
        Cluster.__init__(self, plaintext_address)

    def wait_for_session_expiry(self):
        time.sleep(2 * _SESSION_TIMEOUT_S)

    def close(self):
        super().close()
        self._controller.close()

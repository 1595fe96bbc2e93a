"""A broker with one listener per authentication method, and a token issuer, on loopback."""

import base64
import json
import time
from contextlib import contextmanager

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives import serialization

from tests.support.http_servers import Site
from tests.support.services import Kafka, reserve_port, wait_until

PASSWORD = "correct h0rse/b@ttery"
TOKEN_LIFETIME_S = 10

_JAAS = "org.apache.kafka.common.security.{} required {};"
LISTENERS = {
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "PASSWORD": "SASL_SSL",
    "OAUTH": "SASL_PLAINTEXT",
    "ASTRAY": "PLAINTEXT",
}


def write_certificates(directory):
    """Write ca.pem, other-ca.pem, server.pem and client.pem. The last two include their keys."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path(directory / "other-ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert("127.0.0.1", common_name=name)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (directory / f"{name}.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())


def create_secured_kafka(directory):
    """Return an unstarted broker. ACLs apply only to the users `scram` and `stranger`."""
    kafka = Kafka(
        listeners=LISTENERS,
        format_args=["--add-scram", f"SCRAM-SHA-512=[name=scram,password={PASSWORD}]"],
        properties={
            "auto.create.topics.enable": "true",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:client;User:plain;User:oauth",
            "ssl.principal.mapping.rules": "RULE:.*CN=(client).*/$1/",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": directory / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": directory / "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.password.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.password.plain.sasl.jaas.config": _JAAS.format(
                "plain.PlainLoginModule", f'user_plain="{PASSWORD}" user_stranger="{PASSWORD}"'
            ),
            "listener.name.password.scram-sha-512.sasl.jaas.config": _JAAS.format(
                "scram.ScramLoginModule", ""
            ),
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": _JAAS.format(
                "oauthbearer.OAuthBearerLoginModule", 'unsecuredLoginStringClaim_sub="broker"'
            ),
            # The broker then closes each connection whose token has expired.
            "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 3_600_000,
        },
    )
    advertised_addresses = kafka.addresses | {"ASTRAY": f"127.0.0.1:{reserve_port()}"}
    advertised = ",".join(f"{name}://{address}" for name, address in advertised_addresses.items())
    with (kafka.directory / "server.properties").open("a") as properties:
        properties.write(f"advertised.listeners={advertised}\n")
    return kafka


def grant(kafka, user, rows):
    """Create ACLs from (resource type, name, operations) `rows`. A trailing * makes a prefix."""
    bindings = [
        AclBinding(
            ResourceType[resource_type.upper().replace(" ", "_")],
            name.removesuffix("*"),
            ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL,
            f"User:{user}",
            "*",
            {member.name.replace("_", ""): member for member in AclOperation}[operation.upper()],
            AclPermissionType.ALLOW,
        )
        for resource_type, name, operations in rows
        for operation in operations
    ]
    for creation in kafka.admin.create_acls(bindings).values():
        creation.result()
    marker = f"after-acls-{time.time_ns()}"  # Metadata is applied in order, so the ACLs are first.
    kafka.create_topic(marker)
    wait_until(lambda: marker in kafka.list_topics())


def make_unsigned_token(subject="oauth"):
    """Return a JWT that the broker's unsecured validator accepts, and its expiry time."""
    now = int(time.time())
    parts = ({"alg": "none"}, {"sub": subject, "iat": now - 1, "exp": now + TOKEN_LIFETIME_S})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return b".".join(encoded).decode() + ".", now + TOKEN_LIFETIME_S


@contextmanager
def create_token_issuer():
    """Yield an OAuth token endpoint. Its `expiries` has an entry for each issued token."""
    expected = "Basic " + base64.b64encode(b"triage:issuer-s3cret").decode()

    def handle_request(path, headers):
        if headers["Authorization"] != expected:
            return 401, {"error": "invalid_client"}
        token, expiry = make_unsigned_token()
        server.expiries.append(expiry)
        return 200, {"access_token": token, "token_type": "Bearer"}

    with Site(handle_request) as server:
        server.expiries = []
        yield server

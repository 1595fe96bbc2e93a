"""Creates the reader for one registered schema.

confluent-kafka fetches the schema and resolves its references. Its deserializers are not used: they
convert every field, one message at a time. The libraries are optional, so they are imported lazily.
"""

from typing import Any, Literal
from uuid import UUID

lazy import fastavro
lazy from confluent_kafka.schema_registry.avro import AvroDeserializer
lazy from confluent_kafka.schema_registry.error import SchemaRegistryError
lazy from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
lazy from google.protobuf import empty_pb2

from worker.kafka.serde.projection import SchemaReader
lazy from worker.kafka.serde.avro_batch import AvroReader
lazy from worker.kafka.serde.protobuf import ProtobufReader


def create_reader(
    frame: bytes, topic: str | None, client: Any
) -> SchemaReader | Literal["JSON"] | None:
    """Return a reader for `frame`, or None if its schema is invalid. `client` errors propagate."""

    def fetch_schema(schema_format: str | None) -> Any:
        if frame[0]:
            return client.get_schema_by_guid(str(UUID(bytes=frame[1:])), fmt=schema_format)
        schema_id = int.from_bytes(frame[1:])
        if topic:
            try:  # An ID is unique only within a context, which the subject selects.
                return client.get_schema(schema_id, f"{topic}-value", fmt=schema_format)
            except SchemaRegistryError as error:
                if error.http_status_code not in (403, 404):  # The subject may have another name.
                    raise
        return client.get_schema(schema_id, fmt=schema_format)

    schema = fetch_schema(None)
    if schema.schema_type == "JSON":
        return "JSON"
    schema_format = "serialized" if schema.schema_type == "PROTOBUF" else None
    if schema_format:
        client.clear_caches()  # The cache would return the text format again.
        schema = fetch_schema(schema_format)
    _fetch_references(schema, client, schema_format)
    try:
        return (
            _create_protobuf_reader(schema, client)
            if schema_format
            else _create_avro_reader(schema, client)
        )
    except ImportError:
        raise
    except Exception:  # All schemas are fetched by now, so this is not an outage.
        return None


def _fetch_references(schema: Any, client: Any, schema_format: str | None) -> None:
    for reference in schema.references or ():
        is_built_in = reference.name.startswith(("google/protobuf/", "google/type/", "confluent/"))
        if not (schema_format and is_built_in):
            registered = client.get_version(
                reference.subject, reference.version, True, schema_format
            )
            _fetch_references(registered.schema, client, schema_format)


def _create_avro_reader(schema: Any, client: Any) -> SchemaReader:
    named_schemas: dict[str, Any] = {}
    parsed = AvroDeserializer(client)._get_parsed_schema(schema)
    return AvroReader(fastavro.parse_schema(parsed, named_schemas), named_schemas)


def _create_protobuf_reader(schema: Any, client: Any) -> SchemaReader:
    deserializer = ProtobufDeserializer(empty_pb2.Empty, schema_registry_client=client)
    file, pool = deserializer._get_parsed_schema(schema)
    return ProtobufReader(pool.FindFileByName(file.name))

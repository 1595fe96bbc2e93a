"""The flat benchmark transaction in Avro and Protobuf, framed with schema ID 1."""

import fastavro
from google.protobuf import descriptor_pool, message_factory, timestamp_pb2

from tests.support.schema_frames import encode_avro, make_avro_schema, parse_proto_file

FRAME = b"\0\0\0\0\1"
AVRO_SCHEMA = make_avro_schema(
    "Payment",
    id="string",
    score=["null", "double"],
    amount="double",
    currency="string",
    timestamp={"type": "long", "logicalType": "timestamp-millis"},
    model_version="string",
    merchant="string",
)
PROTOBUF_SCHEMA = parse_proto_file("""
    name: "payment.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
    message_type {
      name: "Payment"
      field { name: "id" number: 1 type: TYPE_STRING }
      field { name: "score" number: 2 type: TYPE_DOUBLE oneof_index: 0 proto3_optional: true }
      field { name: "amount" number: 3 type: TYPE_DOUBLE }
      field { name: "currency" number: 4 type: TYPE_STRING }
      field {
        name: "timestamp" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"
      }
      field { name: "model_version" number: 6 type: TYPE_STRING }
      field { name: "merchant" number: 7 type: TYPE_STRING }
      oneof_decl { name: "_score" }
    }
""")


def encode_avro_values(records):
    schema = fastavro.parse_schema(AVRO_SCHEMA)
    return [encode_avro(FRAME, schema, record) for record in records]


def encode_protobuf_values(records):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(PROTOBUF_SCHEMA)
    payment_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Payment"))
    return [FRAME + b"\0" + payment_class(**record).SerializeToString() for record in records]


SCHEMA_FORMATS = {  # The arguments of `MockSchemaRegistry.register`, and the encoder.
    "avro": ((AVRO_SCHEMA, "AVRO"), encode_avro_values),
    "protobuf": ((PROTOBUF_SCHEMA, "PROTOBUF"), encode_protobuf_values),
}

"""Schemas, and values in the Schema Registry wire format."""

import io

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf import timestamp_pb2 as timestamp


def make_avro_schema(name, **fields):
    field_schemas = [{"name": field, "type": field_type} for field, field_type in fields.items()]
    return {"type": "record", "name": name, "fields": field_schemas}


def encode_avro(frame, schema, value):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, value)
    return frame + buffer.getvalue()


def parse_proto_file(text):
    return text_format.Parse(text, descriptor_pb2.FileDescriptorProto())


RISK_PROTO = parse_proto_file("""
    name: "risk.proto" package: "shop" syntax: "proto3"
    message_type { name: "Risk" field { name: "score" number: 1 type: TYPE_FLOAT } }
""")
PAYMENT_PROTO = parse_proto_file("""
    name: "payment.proto" package: "shop" syntax: "proto3"
    dependency: "risk.proto" dependency: "google/protobuf/timestamp.proto"
    message_type { name: "Refund" }
    message_type {
      name: "Payment"
      field { name: "id" number: 1 type: TYPE_INT64 }
      field { name: "amount" number: 2 type: TYPE_DOUBLE }
      field { name: "risk" number: 3 type: TYPE_MESSAGE type_name: ".shop.Risk" }
      field { name: "cost_fp" number: 4 type: TYPE_DOUBLE }
      field {
        name: "timestamp" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"
      }
    }
""")


def encode_protobuf(frame, **fields):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp.DESCRIPTOR.serialized_pb)
    pool.Add(RISK_PROTO)
    pool.Add(PAYMENT_PROTO)
    payment = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Payment"))
    message_indexes = b"\x02\x02"  # Selects the second message type of the file.
    return frame + message_indexes + payment(**fields).SerializeToString()

"""The messages of ML-Agents' protocol that a trainer needs, and those of its side channels."""

import struct
import uuid
from collections.abc import Iterator
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, message_factory

VERSION = "1.5.0"
SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
OK, CLOSING = 200, 400
STEP, RESET = 0, 1
ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le

#: An instance of one of the messages below.
Proto: TypeAlias = Any

#: Each field's number, type and name. On the wire, a map is a list of pairs and an enum an int32.
_SCHEMA = {
    "Message": "1 Header header, 2 Output output, 3 Input input",
    "Header": "1 int32 status",
    # From the player.
    "Output": "1 Step step, 2 Hello hello",
    "Hello": "2 string version, 3 string log_path, 5 Behavior[] behaviors, 8 Abilities abilities",
    "Behavior": "7 string name, 9 ActionSpec actions",
    "ActionSpec": "1 int32 controls, 2 int32 heads, 3 int32[] branches",
    "Step": "2 NamedAgents[] behaviors, 3 bytes side_channel",
    "NamedAgents": "1 string name, 2 Agents value",
    "Agents": "1 Agent[] agents",
    "Agent": "7 float reward, 8 bool done, 9 bool timed_out, 10 int32 id, 11 bool[] forbidden, "
    "13 Sensor[] sensors, 14 int32 group, 15 float group_reward",
    "Sensor": "1 int32[] shape, 2 int32 compressed, 3 bytes pngs, 4 Floats floats, "
    "5 int32[] channels, 6 int32[] axes, 8 string name",
    "Floats": "1 float[] values",
    # From the trainer.
    "Input": "1 Orders orders, 2 Welcome welcome",
    "Welcome": "1 int32 seed, 2 string version, 3 string package, 4 Abilities abilities, "
    "5 int32 areas",
    "Abilities": "1 bool basics, 2 bool joined_pngs, 3 bool channel_maps, 4 bool hybrid_actions, "
    "6 bool variable_lengths, 7 bool groups",
    "Orders": "1 NamedActions[] behaviors, 4 int32 command, 5 bytes side_channel",
    "NamedActions": "1 string name, 2 Actions value",
    "Actions": "1 Action[] actions",
    "Action": "1 float[] joined, 6 float[] continuous, 7 int32[] discrete",
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="unity", package="unity", syntax="proto3")
    for message, fields in _SCHEMA.items():
        described = file.message_type.add(name=message)
        for number, kind, name in map(str.split, fields.split(",")):
            field = described.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
            if (kind := kind.removesuffix("[]")) in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".unity.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


_CLASSES = _classes()
Message = _CLASSES["unity.Message"]
ABILITIES = dict.fromkeys(_CLASSES["unity.Abilities"].DESCRIPTOR.fields_by_name, True)


def pack(channel: bytes, *values: str | int | float) -> bytes:
    """One message for a side channel. Each value is written as its type says."""
    payload = b""
    for value in values:
        if isinstance(value, str):
            payload += struct.pack("<i", len(value)) + value.encode("ascii")
        else:
            payload += struct.pack("<i" if isinstance(value, int) else "<f", value)
    return channel + struct.pack("<i", len(payload)) + payload


def unpack(data: bytes, wanted: bytes) -> Iterator[bytes]:
    """The payloads that are for the `wanted` channel."""
    while data:
        channel, size = struct.unpack_from("<16sI", data)
        (payload,), data = struct.unpack_from(f"{size}s", data, 20), data[20 + size :]
        if channel == wanted:
            yield payload


def read_statistic(payload: bytes) -> tuple[str, float, int]:
    """Its name, its value and how it is to be summarised."""
    (size,) = struct.unpack_from("<I", payload)
    name, value, method = struct.unpack_from(f"<{size}sfi", payload, 4)
    return name.decode(errors="replace"), value, method

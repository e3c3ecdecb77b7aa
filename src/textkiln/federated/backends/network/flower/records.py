"""Our messages inside Flower's envelopes: JSON and safetensors only."""

import json
from collections.abc import Mapping

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, RecordDict
from flwr.app import Message as Envelope
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from safetensors import numpy as safetensors

from textkiln.errors import InputError, require
from textkiln.federated.messages import Message

PROTOCOL = 2  # Raise it whenever a request, an answer or the masks change.


def pack(messages: Mapping[str, Message]) -> dict[str, RecordDict]:
    """Messages that share a part share its bytes."""
    packed, records = {}, {}
    for key, part in {id(p): p for m in messages.values() for p in m.parts.values()}.items():
        data = safetensors.save({name: np.require(a, None, "C") for name, a in part.items()})
        packed[key] = Array("uint8", (len(data),), "safetensors", data)
    for site, message in messages.items():
        text = json.dumps([PROTOCOL, message.kind, message.fields])
        header = ConfigRecord({"header": text})
        arrays = ArrayRecord({name: packed[id(part)] for name, part in message.parts.items()})
        records[site] = RecordDict({"letter": header, "parts": arrays})
    return records


def unpack(envelope: Envelope) -> Message:
    try:
        content = envelope.content
        header = content.config_records["letter"]
        protocol, kind, fields = json.loads(str(header["header"]))
        parts = {n: safetensors.load(a.data) for n, a in content.array_records["parts"].items()}
        message = Message(str(kind), dict(fields), parts)
    except Exception as error:
        raise InputError("its message could not be read") from error
    require(protocol == PROTOCOL, "it runs a release of textkiln that speaks another protocol")
    return message


def reply(request: Envelope, answer: Message | str) -> Envelope:
    """A string is the cause of a failure."""
    if isinstance(answer, str):
        return Envelope(Error(0, answer), reply_to=request)
    return Envelope(pack({"": answer})[""], reply_to=request)


def size(envelope: Envelope) -> int:
    return sum(len(piece.deflate()) for piece in get_all_nested_objects(envelope).values())

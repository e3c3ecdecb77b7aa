"""What coordinator and sites say to each other, as Flower records: JSON and safetensors only."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from safetensors import numpy as safetensors

from textkiln.errors import InputError, require
from textkiln.federated.weights import Weights

PROTOCOL = 1


@dataclass(frozen=True)
class Letter:
    kind: str
    fields: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, Weights] = field(default_factory=dict)

    def pack(self, packed: dict[int, Array] | None = None) -> RecordDict:
        """`packed` lets letters that share a part share its bytes."""
        packed = {} if packed is None else packed
        for part in self.parts.values():
            if id(part) not in packed:
                data = safetensors.save({n: np.require(a, None, "C") for n, a in part.items()})
                packed[id(part)] = Array("uint8", (len(data),), "safetensors", data)
        header = json.dumps([PROTOCOL, self.kind, self.fields])
        arrays = ArrayRecord({name: packed[id(part)] for name, part in self.parts.items()})
        return RecordDict({"letter": ConfigRecord({"header": header}), "parts": arrays})

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        try:
            protocol, kind, fields = json.loads(str(content.config_records["letter"]["header"]))
            arrays = content.array_records["parts"].items()
            letter = cls(str(kind), dict(fields), {n: safetensors.load(a.data) for n, a in arrays})
        except Exception as error:
            raise InputError("its message could not be read") from error
        require(protocol == PROTOCOL, "it runs a release of textkiln that speaks another protocol")
        return letter

"""Packets of the rkyv codec, as docs/wire.md lays them out."""

from dataclasses import dataclass, field
from struct import Struct

PREFIX = Struct("<6sHI")
ENTRY = Struct("<Q8I")
HEAD = Struct("<4QB4IiI")
ENTRIES_FIELD = 49


@dataclass
class Envelope:
    payload: bytes = b""
    key: bytes = b""
    dataset: bytes = b""
    trace: int = 0


@dataclass
class Packet:
    verb: str
    envelopes: list[Envelope] = field(default_factory=list)
    id: int = 0
    epoch: int = 0
    generation: int = 0
    deadline_ms: int = 0
    restricted: bool = False
    to: str = ""

    def write(self) -> bytes:
        contents = bytearray()

        def span(data: bytes) -> tuple[int, int]:
            start = PREFIX.size + len(contents)
            contents.extend(data)
            return start, start + len(data)

        ordered = [(*span(e.key), *span(b""), *span(e.payload)) for e in self.envelopes]
        entries = b"".join(
            ENTRY.pack(e.trace, *span(e.dataset), *spans)
            for e, spans in zip(self.envelopes, ordered, strict=True)
        )
        head = HEAD.pack(
            *(self.id, self.epoch, self.generation, self.deadline_ms, self.restricted),
            *(*span(self.verb.encode()), *span(self.to.encode())),
            *(-ENTRIES_FIELD - len(entries), len(self.envelopes)),
        )
        rest = bytes(contents) + entries + head
        return PREFIX.pack(b"SPLENV", 1, PREFIX.size + len(rest)) + rest


def read(frame: bytes) -> Packet:
    assert PREFIX.unpack_from(frame) == (b"SPLENV", 1, len(frame))
    head = len(frame) - HEAD.size
    id, epoch, generation, deadline, restricted, *at, offset, count = HEAD.unpack_from(frame, head)
    assert offset == -ENTRIES_FIELD - ENTRY.size * count
    envelopes = []
    for trace, *spans in ENTRY.iter_unpack(frame[head + ENTRIES_FIELD + offset : head]):
        assert PREFIX.size <= spans[2]
        assert spans[2:] == sorted(spans[2:])
        dataset, key, _, payload = (frame[spans[n] : spans[n + 1]] for n in range(0, 8, 2))
        envelopes.append(Envelope(payload, key, dataset, trace))
    verb, to = frame[at[0] : at[1]].decode(), frame[at[2] : at[3]].decode()
    return Packet(verb, envelopes, id, epoch, generation, deadline, bool(restricted), to)


def pack(codec: str, *documents: bytes, verb: str = "ingest") -> bytes:
    """One frame of documents in either codec."""
    if codec == "ndjson":
        return b"\n".join(documents)
    return Packet(verb, [Envelope(document) for document in documents]).write()


def unpack(codec: str, frame: bytes) -> list[bytes]:
    return [frame] if codec == "ndjson" else [e.payload for e in read(frame).envelopes]

"""The master's signed word that an upload has room. A datanode stores nothing without it."""

from tiger.errors import DeniedError
from tiger.wire.auth import Gate
from tiger.wire.codec import pack
from tiger.wire.messages import Copy, Part, Ticket

_PURPOSE = "tickets"

Claim = tuple[str, int, int, int, float]
"""The first fields of a label, which the master knows: name, version, offset, file size, time."""


class Tickets:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def issue(self, issued: int, part: Part, claim: Claim) -> Ticket:
        return Ticket(issued, part.places, self._gate.sign(_PURPOSE, pack((issued, *part, *claim))))

    def check(self, ticket: Ticket, copy: Copy) -> None:
        """Whether it is too old is for the datanode to say."""
        issued, places, signature = ticket
        place, blob, _, size_bytes, model_bytes, label = copy
        claim = label.name, label.version, label.offset_bytes, label.file_bytes, label.modified_s
        statement = pack((issued, blob, size_bytes, model_bytes, places, *claim))
        if place not in places or not self._gate.has_signed(_PURPOSE, statement, signature):
            raise DeniedError(f"the master has given no room for blob {blob} here")

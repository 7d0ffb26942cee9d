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
        return Ticket(issued, part.places, self._gate.sign(_PURPOSE, pack((issued, part, claim))))

    def check(self, ticket: Ticket, copy: Copy) -> None:
        """Whether it is too old is for the datanode to say."""
        place, blob, _, size_bytes, model_bytes, label = copy
        name, version, offset_bytes, file_bytes, _, modified_s, _ = label
        part = blob, size_bytes, model_bytes, ticket.places
        statement = pack(
            (ticket.issued, part, (name, version, offset_bytes, file_bytes, modified_s))
        )
        signed = self._gate.has_signed(_PURPOSE, statement, ticket.signature)
        if not (signed and place in ticket.places):
            raise DeniedError(f"the master has given no room for blob {blob} here")

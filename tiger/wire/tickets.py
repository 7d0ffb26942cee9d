"""The master's signed word that an upload has room. A datanode stores nothing without it."""

import hmac
from hashlib import blake2b

from tiger.errors import DeniedError
from tiger.wire.auth import Gate
from tiger.wire.codec import pack
from tiger.wire.messages import Copy, Part, Ticket

_SIGNATURE_BYTES = 12

Claim = tuple[str, int, int, int, float]
"""The first fields of a label, which the master knows: name, version, offset, file size, time."""


class Tickets:
    def __init__(self, gate: Gate) -> None:
        self._keyed = blake2b(key=gate.derived_key("tickets"), digest_size=_SIGNATURE_BYTES)

    def issue(self, issued: int, part: Part, claim: Claim) -> Ticket:
        return Ticket(issued, part.places, self._sign((issued, *part, *claim)))

    def check(self, ticket: Ticket, copy: Copy) -> None:
        """Whether it is too old is for the datanode to say."""
        issued, places, signature = ticket
        place, blob, _, size_bytes, model_bytes, label = copy
        claim = label.name, label.version, label.offset_bytes, label.file_bytes, label.modified_s
        expected = self._sign((issued, blob, size_bytes, model_bytes, places, *claim))
        if place not in places or not hmac.compare_digest(expected, signature):
            raise DeniedError(f"the master has given no room for blob {blob} here")

    def _sign(self, fields: tuple[object, ...]) -> bytes:
        digest = self._keyed.copy()
        digest.update(pack(fields))
        return digest.digest()

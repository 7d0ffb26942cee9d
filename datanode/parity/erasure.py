"""The Reed-Solomon code. Any k lanes give any other, so coding is rebuilding the parity lanes."""

from collections.abc import Mapping, Sequence
from functools import cache

from tiger.errors import InputError
from tiger.wire.blocks import Bytes
from tiger.wire.stripes import CODE

_HEADER_BYTES = 80
"""The library puts this before each lane. It depends only on the sizes, and is not stored."""
_PADDED_BYTES_MIN = 256


class ErasureCode:
    def __init__(self, data_lanes: int, lanes: int) -> None:
        from pyeclib.ec_iface import ECDriver  # a tenth of a second, which most starts can spare

        self._data_lanes = data_lanes
        self._driver = ECDriver(k=data_lanes, m=lanes - data_lanes, ec_type=CODE)
        self._headers: dict[int, list[bytes]] = {}

    def solve(
        self, known: Mapping[int, Sequence[Bytes]], wanted: Sequence[int], size_bytes: int
    ) -> list[memoryview]:
        """`known` gives `size_bytes` of each of k lanes, in pieces."""
        padded_bytes = max(1 << (size_bytes - 1).bit_length(), _PADDED_BYTES_MIN)
        if padded_bytes not in self._headers:
            zeros = self._driver.encode(bytes(self._data_lanes * padded_bytes))
            self._headers[padded_bytes] = [lane[:_HEADER_BYTES] for lane in zeros]
        headers, padding = self._headers[padded_bytes], bytes(padded_bytes - size_bytes)
        fragments = [b"".join([headers[lane], *known[lane], padding]) for lane in known]
        solved = (self._driver.reconstruct(fragments, [lane])[0] for lane in wanted)
        return [memoryview(one)[_HEADER_BYTES : _HEADER_BYTES + size_bytes] for one in solved]


@cache
def erasure_code(name: str, data_lanes: int, lanes: int) -> ErasureCode:
    if name != CODE or not 0 < data_lanes < lanes:
        raise InputError(f"this TIGER has no code {name!r} for {data_lanes} of {lanes} lanes")
    return ErasureCode(data_lanes, lanes)

"""The copies on one volume, in blob order and packed, so that a million take 80 MB."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from struct import Struct

from datanode.format.rows import ROW, IndexRow, unpack_rows
from tiger.tuples import new

_BLOB = Struct(f"<q{ROW.size - 8}x")
_PAGE_ROWS = 512


class RowTable:
    """Pages of sorted rows. A page is split when it grows, and goes when it empties."""

    def __init__(self) -> None:
        self._bounds: list[int] = []
        """The lowest blob that each page but the first may hold."""
        self._pages = [(array("q"), bytearray())]
        self._count = 0
        self._highest = -1
        """No blob above it has been held. Most that are written are, and so need no search."""

    def __len__(self) -> int:
        return self._count

    def get(self, blob: int) -> IndexRow | None:
        if blob > self._highest:
            return None
        blobs, packed = self._pages[bisect_right(self._bounds, blob)]
        at = bisect_left(blobs, blob)
        if at < len(blobs) and blobs[at] == blob:
            return new(IndexRow, ROW.unpack_from(packed, at * ROW.size))
        return None

    def put(self, row: IndexRow) -> IndexRow | None:
        """Returns the row that it replaces."""
        blob, packed_row = row.blob, ROW.pack(*row)
        if blob > self._highest:
            self._highest, page = blob, len(self._bounds)
            blobs, packed = self._pages[page]
            blobs.append(blob)
            packed += packed_row
        else:
            blobs, packed = self._pages[page := bisect_right(self._bounds, blob)]
            start = (at := bisect_left(blobs, blob)) * ROW.size
            if at < len(blobs) and blobs[at] == blob:
                old = IndexRow._make(ROW.unpack_from(packed, start))
                packed[start : start + ROW.size] = packed_row
                return old
            blobs.insert(at, blob)
            packed[start:start] = packed_row
        self._count += 1
        if len(blobs) > _PAGE_ROWS:
            self._split(page)
        return None

    def pop(self, blob: int) -> IndexRow | None:
        if (row := self.get(blob)) is None:
            return None
        page = bisect_right(self._bounds, blob)
        blobs, packed = self._pages[page]
        at = bisect_left(blobs, blob)
        del blobs[at], packed[at * ROW.size : (at + 1) * ROW.size]
        self._count -= 1
        if not blobs and self._bounds:
            del self._pages[page], self._bounds[max(page - 1, 0)]
        return row

    def after(self, blob: int) -> Iterator[IndexRow]:
        """The rows above a blob. The table may change while they are being taken."""
        page = bisect_right(self._bounds, blob)
        while page < len(self._pages):
            blobs, packed = self._pages[page]
            if (at := bisect_right(blobs, blob)) == len(blobs):
                page += 1
                continue
            blob = blobs[-1]
            yield from unpack_rows(packed[at * ROW.size :])
            page = bisect_right(self._bounds, blob)

    def pages(self) -> list[bytes]:
        return [bytes(packed) for blobs, packed in self._pages if blobs]

    def add_page(self, packed: bytes) -> None:
        """Restore the next of `pages`."""
        blobs = array("q", [blob for (blob,) in _BLOB.iter_unpack(packed)])
        if self._count:
            self._bounds.append(blobs[0])
        else:
            self._pages.clear()
        self._pages.append((blobs, bytearray(packed)))
        self._count, self._highest = self._count + len(blobs), blobs[-1]

    def _split(self, page: int) -> None:
        blobs, packed = self._pages[page]
        half = len(blobs) // 2
        self._bounds.insert(page, blobs[half])
        self._pages[page : page + 1] = [
            (blobs[:half], packed[: half * ROW.size]),
            (blobs[half:], packed[half * ROW.size :]),
        ]

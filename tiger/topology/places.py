"""A *place* is a volume's lasting id: its node's id and its index there, in one integer."""

INDEX_BITS = 20


def place_of(node: int, index: int) -> int:
    return node << INDEX_BITS | index


def node_of(place: int) -> int:
    return place >> INDEX_BITS


def index_of(place: int) -> int:
    return place % (1 << INDEX_BITS)

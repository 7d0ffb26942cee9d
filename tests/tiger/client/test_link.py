import random

import pytest

from tiger.client.link import batches
from tiger.wire.limits import BATCH_MAX


@pytest.mark.parametrize("seed", range(5))
def test_batches_keep_the_order_and_end_with_the_item_that_fills_a_message(seed):
    chance = random.Random(seed)
    sizes = [chance.randrange(2 ** (4 * seed + 3)) for _ in range(chance.randrange(3000))]
    for cut in (list(batches(sizes, int)), list(batches(sizes))):
        assert [size for batch in cut for size in batch] == sizes
        assert all(0 < len(batch) <= BATCH_MAX for batch in cut)
    assert all(sum(batch[:-1]) < 4 * 2**20 for batch in batches(sizes, int))
    assert len(list(batches(sizes, int))) <= len(sizes) / BATCH_MAX + sum(sizes) / 2**22 + 1

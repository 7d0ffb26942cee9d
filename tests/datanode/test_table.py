import random

import pytest

from datanode.format.rows import IndexRow
from datanode.store import table
from datanode.store.table import RowTable


@pytest.mark.parametrize("seed", range(5))
def test_a_table_behaves_as_a_sorted_dict(seed, monkeypatch):
    monkeypatch.setattr(table, "_PAGE_ROWS", 4)
    chance, actual, expected = random.Random(seed), RowTable(), {}
    for step in range(2000):
        blob = chance.randrange(80)
        if chance.random() < (0.8 if step % 1000 < 400 else 0.02):
            held = IndexRow(blob, step, *[1] * 8)
            assert actual.put(held) == expected.get(blob)
            expected[blob] = held
        else:
            assert actual.pop(blob) == expected.pop(blob, None)
        if step % 50 == 0:
            pages, actual = actual.pages(), RowTable()
            for page in pages:
                actual.add_page(page)
        assert list(actual.after(blob - 3)) == sorted(
            h for h in expected.values() if h[0] > blob - 3
        )
        assert (len(actual), actual.get(blob + 1)) == (len(expected), expected.get(blob + 1))

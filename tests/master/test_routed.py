import random

import numpy as np
import pytest

from master.steering.routed import Routed
from tiger.placement.problem import NOWHERE

VOLUME_AT = {10 * volume + 5: volume for volume in range(6)}
RETIRED = 99


@pytest.mark.parametrize("reads", [0, 1, 40, 400])
def test_a_key_finds_its_latest_copies_and_its_first_reads(reads):
    chance, routed, held, sent = random.Random(reads), Routed(), {}, {}
    for _ in range(reads):
        key, places = (
            chance.randrange(30),
            chance.sample([*VOLUME_AT, RETIRED], chance.randint(1, 4)),
        )
        held[key] = places
        sent.setdefault(key, []).append(places[0])
        routed.keys.append(key)
        routed.sent.append(places[0])
        routed.layout.append(routed.layouts.setdefault(tuple(places), len(routed.layouts)))
    keys = [chance.randrange(-2, 33) for _ in range(50)]
    found, *tables = routed.find(np.array(keys), VOLUME_AT, 3)
    assert found.tolist() == [key in held for key in keys]
    for table, rows in zip(tables, (held, sent), strict=True):
        live = [[VOLUME_AT[at] for at in rows.get(key, [])[:3] if at != RETIRED] for key in keys]
        assert table.tolist() == [[*row, *[NOWHERE] * 3][:3] for row in live]

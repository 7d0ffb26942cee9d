"""The one judgement of how safe a blob is."""

import random

from tiger.redundancy import Outlook, assess


def test_what_may_go_never_leaves_too_few_and_what_is_missing_is_exact():
    rng = random.Random(0)
    for _ in range(5000):
        outlooks = {}
        for place in range(6):  # 6 and 7 are retired
            online = rng.random() < 0.7
            lost = not online and rng.random() < 0.5
            outlooks[place] = Outlook(rng.randrange(4), online, lost, rng.random() < 0.2)
        copies = [(at, 1, rng.random() < 0.2) for at in rng.sample(range(8), rng.randrange(7))]
        wanted = rng.randint(1, 3)
        safety = assess(copies, outlooks, wanted)
        good = {at: outlooks[at] for at, _, damaged in copies if not damaged and at in outlooks}
        lasting = {one.domain for one in good.values() if not (one.lost or one.draining)}
        assert safety.missing == max(wanted - len(lasting), 0)
        assert safety.readable == len({one.domain for one in good.values() if one.online})
        kept = [at for at, _, _ in copies if at not in safety.surplus]
        serving = {one.domain for one in good.values() if one.online and not one.draining}
        assert bool(safety.surplus) == (len(serving) >= wanted < len(copies))
        if spare := sorted(set(range(8)) - {at for at, _, _ in copies}):
            extra = rng.choice(spare), 1, rng.random() < 0.2
            both = assess(copies, outlooks, wanted, extra)
            surplus = [at for at in both.surplus if at != extra[0]]
            assert both._replace(surplus=surplus, extra_serves=False) == safety
            assert extra[0] not in both.surplus or safety.readable or extra[0] not in outlooks
        if safety.surplus:
            assert all(good[at].online and not good[at].draining for at in kept)
            assert len({good[at].domain for at in kept}) == len(kept) == wanted

"""Quotas are found by the lengths of their prefixes, which must agree with trying each."""

import random

import pytest

from master.catalogue.records import File
from master.catalogue.usage import Usage
from tiger.errors import FullError


@pytest.mark.parametrize("seed", range(20))
def test_each_file_counts_once_under_each_of_its_prefixes(seed):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices("ab/", k=rng.randint(1, 4)))

    usage = Usage({"": [0, 0, None]} | {word(): [0, 0, 500] for _ in range(8)})
    stored = []
    for name in (word() for _ in range(60)):
        size_bytes = rng.randrange(100)
        over = [p for p, (_, used, most) in usage.items() if most and used + size_bytes > most]
        if name.startswith(tuple(over)):
            with pytest.raises(FullError):
                usage.check(name, size_bytes)
            continue
        usage.check(name, size_bytes)
        usage.count(File(name, 1, size_bytes, "", 0, {}, 1, [], 1), 1)
        stored.append((name, size_bytes))
    for prefix, (files, used_bytes, _) in usage.items():
        under = [size_bytes for name, size_bytes in stored if name.startswith(prefix)]
        assert (files, used_bytes) == (len(under), sum(under))

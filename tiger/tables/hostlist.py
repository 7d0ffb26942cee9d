"""Slurm's way to write many hosts: `a1,b[01-03,7]`."""

import re
from itertools import product
from math import prod

from tiger.errors import InputError

HOSTS_MAX = 100_000
_PATTERN = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(text: str) -> list[str]:
    if re.search(r"[\[\]]", _PATTERN.sub("", text)):
        raise InputError(f"the brackets of the host list {text[:60]!r} do not pair")
    hosts: list[str] = []
    for pattern in _PATTERN.findall(text):
        pieces = re.split(r"[\[\]]", pattern)
        choices = [_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        _limit(len(hosts) + prod(map(len, choices)))
        hosts += map("".join, product(*choices))
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text.strip())
        if not match or (last := int(match[2] or match[1])) < (first := int(match[1])):
            raise InputError(f"[{ranges[:60]}] in a host list is not like [01-03,7]")
        _limit(len(numbers) + last - first + 1)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def _limit(count: int) -> None:
    if count > HOSTS_MAX:
        raise InputError(f"a host list names over {HOSTS_MAX:,} hosts")

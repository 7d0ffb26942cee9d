from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiger.errors import InputError
from tiger.tables.hostlist import expand


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", ""),
        ("a1, b", "a1 b"),
        ("n[08-10,7],m", "n08 n09 n10 n7 m"),
        ("n[9-10]", "n9 n10"),
        ("r[1-2]n[1-2]-ib", "r1n1-ib r1n2-ib r2n1-ib r2n2-ib"),
    ],
)
def test_lists(text, hosts):
    assert expand(text) == hosts.split()


@pytest.mark.parametrize("text", ["n[1", "n]", "n[]", "n[3-1]", "n[1-999999999]", "[0-999][0-999]"])
def test_faults(text):
    with pytest.raises(InputError, match="host list"):
        expand(text)


@given(st.text("n019[],- ", max_size=12))
def test_any_text_gives_plain_names_or_a_message(text):
    with suppress(InputError):
        assert not set("".join(expand(text))) & set("[], ")

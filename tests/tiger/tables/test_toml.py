import tomllib

from hypothesis import given
from hypothesis import strategies as st

from tiger.tables.toml import toml_text, toml_value

TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from('\x7f\x1b"\\.\n'))
VALUES = st.recursive(
    TEXT | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


@given(VALUES)
def test_what_is_written_reads_back(value):
    assert tomllib.loads(f"key = {toml_value(value)}") == {"key": value}
    assert tomllib.loads(toml_text({"key": value})) == {"key": value}

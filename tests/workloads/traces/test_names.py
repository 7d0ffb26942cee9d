import numpy as np
import polars as pl
import pytest

from workloads.traces.names import Names


@pytest.mark.parametrize("seed", range(5))
def test_names_are_numbered_as_a_dictionary_would(seed, monkeypatch):
    monkeypatch.setattr("workloads.traces.names._AT_ONCE", 700)
    rng, names, expected = np.random.default_rng(seed), Names(), {}
    for count in (0, 1, *rng.integers(3_000, size=12), 0):
        drawn = rng.integers(rng.choice([3, 500, 20_000]), size=count)
        batch = [f"{'é/long/' * (n % 4)}{n}" for n in drawn]
        numbers = names.numbers(pl.Series(batch, dtype=pl.String))
        assert numbers.tolist() == [expected.setdefault(name, len(expected)) for name in batch]
    assert names.known().to_list() == list(expected)
